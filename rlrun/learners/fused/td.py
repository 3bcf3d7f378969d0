"""Temporal-difference targets and the loss on single values.

These kernels, and those of `quantiles.py` and `munchausen.py`, are the twins of `losses/td.py` and
`losses/branches.py`. Change both together; tests/learners/test_agreement.py compares them.
"""

import numpy as np

from rlrun.kernels.compiled import row_of, span, step_kernel
from rlrun.kernels.program import Program
from rlrun.learners.fused.network import Values
from rlrun.learners.fused.passes import ONE, ZERO
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.values.kind import LossRows
from rlrun.records import Array

Transitions = LossRows


def legal_rows(legal: Array | None, values: Values) -> Array:
    """Gives the mask as `[entries, actions]`, also where the task has none."""
    shape = (len(values.rows), values.q.shape[1])
    return np.broadcast_to(np.ones(shape[1], bool), shape) if legal is None else legal.reshape(shape)


def best_actions(program: Program, values: Values, legal: Array | None) -> Array:
    """Gives `[entries, branches]`."""
    actions = np.zeros((len(values.rows), len(values.branches)), np.int64)
    for own, choices in zip(values.branches, actions.T, strict=True):
        program.add(_best_actions, choices, values.q[:, own], values.rows, legal_rows(legal, values)[:, own])
    return actions


def value_of(program: Program, values: Values, actions: Array, atoms: int) -> Array:
    """Gives `[entries, atoms]`. `actions` has a choice for each entry and branch."""
    picked, pick = floats(len(values.branches), len(values.rows), atoms), _pick_value if atoms == 1 else _pick_atoms
    for own, result, choices in zip(values.branches, picked, actions.reshape(len(values.rows), -1).T, strict=True):
        program.add(pick, result, atoms_of(own, values.atoms, atoms), values.rows, choices)
    return mean_of_branches(program, picked)


def value_of_backward(program: Program, delta: Array, values: Values, actions: Array, slopes: Array) -> None:
    """Adds `slopes`, `[entries, atoms]`, to the `delta` of the values that `value_of` picked."""
    atoms = slopes.shape[1]
    if len(values.branches) > 1:
        program.add(
            _scaled_sum, (shares := floats(*slopes.shape)).ravel(), slopes.reshape(1, -1), 1 / len(values.branches)
        )
        slopes = shares
    for own, choices in zip(values.branches, actions.reshape(len(values.rows), -1).T, strict=True):
        spread = _spread_value if atoms == 1 else _spread_atoms
        program.add(spread, atoms_of(own, delta, atoms), slopes, values.rows, choices)


def atoms_of(branch: slice, matrix: Array, atoms: int) -> Array:
    return matrix[:, branch.start * atoms : branch.stop * atoms]


def mean_of_branches(program: Program, each: Array) -> Array:
    """From `[branches, entries, atoms]` to `[entries, atoms]`."""
    if len(each) == 1:
        return np.asarray(each[0])
    mean = floats(*each.shape[1:])
    program.add(_scaled_sum, mean.ravel(), each.reshape(len(each), -1), 1 / len(each))
    return mean


def gap_weights(program: Program, weight: Array, taken: Array, best: Array, unit: Array, close_gap: Array) -> Array:
    """Gives `weight` times each entry's weight for the gap between `best` and `taken`, which are `[entries, 1]`."""
    program.add(_gap_weights, product := floats(len(weight)), weight, taken.ravel(), best.ravel(), unit, close_gap)
    return product


@step_kernel
def _scaled_sum(total: Array, rows: Array, factor: float) -> None:
    for column in range(len(total)):
        total[column] = ZERO
    for row in range(len(rows)):
        values = row_of(rows, row)
        for column in range(len(total)):
            total[column] += np.float32(factor) * values[column]


@step_kernel
def _best_actions(actions: Array, q: Array, rows: Array, legal: Array) -> None:
    """Finds the first legal action of highest value, and action 0 where none is legal."""
    for entry in range(len(rows)):
        values, allowed, best = row_of(q, rows[entry]), row_of(legal, entry), 0
        while best < len(values) and not allowed[np.uint64(best)]:
            best += 1
        best = best if best < len(values) else 0
        highest = values[np.uint64(best)]
        for action in range(best + 1, len(values)):
            value = values[np.uint64(action)] if allowed[np.uint64(action)] else highest
            best = action if value > highest else best
            highest = value if value > highest else highest
        actions[entry] = best


@step_kernel
def _pick_value(picked: Array, values: Array, rows: Array, actions: Array) -> None:
    for entry in range(len(rows)):
        row_of(picked, entry)[0] = row_of(values, rows[entry])[np.uint64(actions[entry])]


@step_kernel
def _spread_value(delta: Array, slopes: Array, rows: Array, actions: Array) -> None:
    for entry in range(len(rows)):
        row_of(delta, rows[entry])[np.uint64(actions[entry])] += row_of(slopes, entry)[0]


@step_kernel
def _pick_atoms(picked: Array, values: Array, rows: Array, actions: Array) -> None:
    atoms = picked.shape[1]
    for entry in range(len(rows)):
        target, source = row_of(picked, entry), span(row_of(values, rows[entry]), actions[entry] * atoms, atoms)
        for atom in range(atoms):
            target[atom] = source[atom]


@step_kernel
def _spread_atoms(delta: Array, slopes: Array, rows: Array, actions: Array) -> None:
    atoms = slopes.shape[1]
    for entry in range(len(rows)):
        target, source = span(row_of(delta, rows[entry]), actions[entry] * atoms, atoms), row_of(slopes, entry)
        for atom in range(atoms):
            target[atom] += source[atom]


@step_kernel
def _gap_weights(product: Array, weight: Array, taken: Array, best: Array, unit: Array, close_gap: Array) -> None:
    for entry in range(len(taken)):
        gap = (best[entry] - taken[entry]) * unit[0]
        share = close_gap[0] / gap if gap > close_gap[0] else ONE
        product[entry] = weight[entry] * share * share * share
