"""The CQL penalty (Kumar et al., 2020): the log-sum-exp over a state's list, less the value of the logged id."""

import math

from rlrun.kernels.compiled import step_kernel
from rlrun.learners.fused.actions.base import ActionValues
from rlrun.learners.fused.actions.listed import ListedValues, Softmax
from rlrun.learners.fused.actions.lists import Block
from rlrun.learners.fused.activations import exp
from rlrun.learners.fused.passes import ZERO, clear
from rlrun.learners.fused.products import floats
from rlrun.records import Array


def add_cql(values: ActionValues, importance: Array, sums: Array, weight: float) -> None:
    """Adds the penalty to the slopes of `values.taken`, and its mean to the loss and the metric in `sums`.

    The lists are walked twice, for the log-sum-exp and then for its gradient.
    """
    assert isinstance(values, ListedValues)
    program = values.states.program
    log_sums, shares = floats(2, values.states.entries)
    taken = values.q_of(values.scored_taken)
    if taken is not values.scored_taken.atoms:
        program.add(clear, taken.delta.ravel(), *taken.delta.shape)
    of_lists = (values.softmax(1), log_sums, shares, values.states.lists.of_row)
    program.add(_penalize, *of_lists, taken.values.ravel(), taken.delta.ravel(), importance, sums, float(weight))

    def backward() -> None:
        with values.scorer.blocks(learns=True) as (block, scored):
            q = values.q_of(scored)
            program.add(clear, scored.atoms.delta.ravel(), *scored.atoms.delta.shape)
            program.add(_softmax_slopes, q.delta.ravel(), q.values.ravel(), block, log_sums, shares)

    values.after_taken.append(backward)


@step_kernel
def _penalize(
    softmax: Softmax,
    log_sums: Array,
    shares: Array,
    list_of_row: Array,
    taken: Array,
    slopes: Array,
    importance: Array,
    sums: Array,
    weight: float,
) -> None:
    """`shares` gets the slope of the mean loss in each list's log-sum-exp."""
    rows = len(taken)
    for own in range(rows):
        shares[own] = ZERO
    for row in range(rows):
        own = list_of_row[row]
        share = weight * importance[row] / rows
        log_sums[own] = softmax.highest[own] + math.log(softmax.totals[own])
        shares[own] += share
        slopes[row] -= share
        penalty = weight * (log_sums[own] - taken[row]) / rows
        sums[0] += importance[row] * penalty
        sums[2] += penalty


@step_kernel
def _softmax_slopes(slopes: Array, q: Array, block: Block, log_sums: Array, shares: Array) -> None:
    for at in range(block.used[0]):
        slopes[at] = shares[block.lists[at]] * exp(q[at] - log_sums[block.lists[at]])
