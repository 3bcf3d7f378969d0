"""Returns and priorities over packed sequences, the twins of those in `learners/sequence_loss.py`."""

import numpy as np

from rlrun.config.schema import AlgorithmConfig
from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.kernels.program import Program
from rlrun.learners.fused.passes import ONE, ZERO
from rlrun.learners.fused.products import floats
from rlrun.learners.sequence_loss import SHARE_OF_LARGEST
from rlrun.records import Array, SequenceBatch


def returns(program: Program, algorithm: AlgorithmConfig, batch: SequenceBatch, value: Array) -> Array:
    """`value` is that of each row's own observation. It and the result are `[rewards, samples]`."""
    total = floats(*value.shape)
    steps = (batch.reward, batch.discount, batch.trace, batch.next_row)
    if algorithm.td_lambda is not None:
        program.add(_back_up, total, total, value, *steps, True)
        return total
    program.add(_back_up, total, value, value, *steps, False)
    with program.repeating(min(algorithm.resolved_n_step, len(batch.offsets)) - 1):
        program.add(_back_up, total, total, value, *steps, False)
    return total


def priorities(program: Program, batch: SequenceBatch, errors: Array) -> Array:
    """From an error for each reward to `[sequences, 1]`."""
    result = floats(len(batch.slot))
    program.add(_priorities, result, errors.reshape(batch.reward.shape), batch.is_learned, batch.offsets)
    return result[:, None]


@step_kernel
def _back_up(
    total: Array,
    known: Array,
    value: Array,
    reward: Array,
    discount: Array,
    trace: Array,
    next_row: Array,
    goes_backwards: bool,
) -> None:
    """One backup: G = r + gamma ((1 - λ) V' + λ G'), where G' is `known`. In place and backwards, G is whole."""
    groups = reward.shape[1]
    for index in range(len(reward)):
        row = len(reward) - 1 - index if goes_backwards else index
        for group in range(groups):
            later = next_row[row] * groups + group
            share = trace[row, group]
            own, following, bootstrap = row_of(total, row * groups + group), row_of(known, later), row_of(value, later)
            for sample in range(len(own)):
                mixed = (ONE - share) * bootstrap[sample] + share * following[sample]
                own[sample] = reward[row, group] + discount[row, group] * mixed


@step_kernel
def _priorities(result: Array, errors: Array, is_learned: Array, offsets: Array) -> None:
    for sequence in range(len(result)):
        total = largest = ZERO
        count = 0
        for t in range(len(offsets) - 1):
            row = offsets[t] + sequence
            if row < offsets[t + 1]:
                for group in range(errors.shape[1]):
                    size = abs(errors[row, group]) if is_learned[row, group] else ZERO
                    total += size
                    largest = size if size > largest else largest
                    count += is_learned[row, group]
        mean = total / np.float32(count if count else 1)
        result[sequence] = mean + np.float32(SHARE_OF_LARGEST) * (largest - mean)
