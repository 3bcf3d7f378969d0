"""Equal input vectors share a row of a pass, as they often do where observations are whole numbers."""

import numpy as np

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.kernels.program import variable
from rlrun.learners.fused.passes import Activations, Pass
from rlrun.records import Array

# Below these sizes, the search costs much of what it can save.
_FEWEST_ROWS = 128
_WEIGHTS_AN_INPUT = 400


def is_worth_searching(run: Pass, inputs: Activations, weights: int) -> bool:
    return run.capacity >= _FEWEST_ROWS and weights >= _WEIGHTS_AN_INPUT * (inputs.width + 16)


def share_equal_rows(run: Pass, inputs: Activations, observations: list[Array]) -> list[Array]:
    """Moves the distinct rows of `inputs` up, and gives each observation's row.

    It searches if the batch's first observation is whole numbers. This is decided for each batch, so that a resume
    stays exact: sharing changes the order of the gradient's sums.
    """
    rows = [np.zeros(len(obs), np.int64) for obs in observations]
    counts = [variable() for _ in observations]
    factors = np.random.default_rng(0).integers(0, 2**63, inputs.width, np.uint64) * np.uint64(2) + np.uint64(1)
    bits = inputs.values.view(np.uint32)
    row_of_hash = np.zeros(1 << (8 * run.capacity).bit_length(), np.int32)
    searches = variable()
    run.program.add(_is_whole, searches[None], observations[0][:1])
    for own_rows, own, before, after in zip(rows, np.split(bits, len(rows)), [0, *counts], counts, strict=False):
        run.program.add(_keep_distinct, own_rows, after[None], bits, own, before, factors, row_of_hash, searches)
    run.learned_rows, run.rows = counts[0], counts[-1]
    return rows


@step_kernel
def _is_whole(result: Array, obs: Array) -> None:
    result[0] = 1
    for column in range(obs.shape[1]):
        result[0] &= np.float32(obs[0, column]) == np.rint(np.float32(obs[0, column]))


@step_kernel
def _keep_distinct(
    rows: Array, count: Array, kept: Array, vectors: Array, used: int, factors: Array, row_of_hash: Array, searches: int
) -> None:
    """Gives each vector the row of an equal one, or else the next free row. A hash collision only wastes a row.

    The table is never cleared. An entry from an earlier batch cannot match, since an equal row would have replaced it.
    """
    for index in range(len(vectors)):
        row = np.int64(used)
        if searches:
            vector = row_of(vectors, index)
            total = np.uint64(0)
            for column in range(len(vector)):
                total += vector[column] * factors[column]
            place = (total >> np.uint64(40)) & np.uint64(len(row_of_hash) - 1)
            row = np.int64(row_of_hash[place])
            differences = np.uint32(0)
            other = row_of(kept, row)
            for column in range(len(vector)):
                differences |= vector[column] ^ other[column]
            if differences or row >= used:
                row = row_of_hash[place] = np.int64(used)
                target = row_of(kept, row)
                for column in range(len(vector)):
                    target[column] = vector[column]
        rows[index] = row
        used += 1 if row == used else 0
    count[0] = used
