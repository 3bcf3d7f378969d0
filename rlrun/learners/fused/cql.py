"""The CQL penalty (Kumar et al., 2020), the twin of `cql_penalty` in `losses/candidates.py`.

The lists are walked twice, for their log-sum-exp and then for its gradient, so that only one block is ever in memory.
"""

import math

import numpy as np

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.learners.fused.activations import exp
from rlrun.learners.fused.candidates import Lists, restart
from rlrun.learners.fused.layer_norm import mean_of
from rlrun.learners.fused.passes import ZERO, Activations, Pass, Weights
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.td import Transitions
from rlrun.records import Array


def backward_with_cql(
    run: Pass, lists: Lists, features: Activations, taken: Activations, transitions: Transitions, weight: float
) -> None:
    """Adds the penalty to the loss, and goes backward through the head. `run` valued the logged ids as `taken`."""
    program, weights, (highest, log_sums, shares) = run.program, run.weights, floats(3, run.capacity)
    program.add(restart, last_owner := np.zeros(1, np.int64))
    with lists.blocks(weights, features) as block:
        program.add(
            _sum_exp, highest, totals := np.zeros(run.capacity), last_owner, block.owners, block.q, block.run.rows
        )
    sums = (highest, totals, log_sums, shares, lists.list_of_entry)
    program.add(_penalize, *sums, taken.values, taken.delta, transitions.weight, transitions.sums, float(weight))
    run.backward()

    assert weights.gradient is not None
    head = weights.place_of(*weights.network.head.parameters())
    block_gradient = np.zeros_like(weights.gradient)
    with lists.blocks(Weights(weights.network, weights.flat, block_gradient), features) as block:
        program.add(_softmax_slopes, block.outputs.delta, block.q, block.owners, log_sums, shares, block.run.rows)
        block.run.backward()
        program.add(_accumulate, weights.gradient[head], block_gradient[head])


@step_kernel
def _sum_exp(highest: Array, totals: Array, last_owner: Array, owners: Array, q: Array, rows: int) -> None:
    """Keeps each list's highest value so far, and the sum of the exponentials of its values less that."""
    for row in range(rows):
        owner = owners[row]
        if owner != last_owner[0]:
            highest[owner], totals[owner], last_owner[0] = q[row], 1, owner
        elif q[row] > highest[owner]:
            highest[owner], totals[owner] = q[row], totals[owner] * exp(highest[owner] - q[row]) + 1
        else:
            totals[owner] += exp(q[row] - highest[owner])


@step_kernel
def _penalize(
    highest: Array,
    totals: Array,
    log_sums: Array,
    shares: Array,
    list_of_entry: Array,
    taken: Array,
    slopes: Array,
    importance: Array,
    sums: Array,
    weight: float,
) -> None:
    """`shares` gets the slope of the mean loss in each list's log-sum-exp, divided by the number of atoms."""
    entries, atoms = taken.shape
    for owner in range(entries):
        shares[owner] = ZERO
    for entry in range(entries):
        owner, share = list_of_entry[entry], weight * importance[entry] / (entries * atoms)
        log_sums[owner] = highest[owner] + math.log(totals[owner])
        shares[owner] += share
        for atom in range(atoms):
            slopes[entry, atom] -= share
        penalty = weight * (log_sums[owner] - mean_of(row_of(taken, entry))) / entries
        sums[0] += importance[entry] * penalty
        sums[2] += penalty


@step_kernel
def _softmax_slopes(delta: Array, q: Array, owners: Array, log_sums: Array, shares: Array, rows: int) -> None:
    for row in range(rows):
        slope = shares[owners[row]] * exp(q[row] - log_sums[owners[row]])
        for atom in range(delta.shape[1]):
            delta[row, atom] = slope


@step_kernel
def _accumulate(total: Array, values: Array) -> None:
    for index in range(len(total)):
        total[index] += values[index]
