"""The values of fixed and branched actions, the twin of `Fixed` and `Branched`. Fixed actions are one branch."""

import math
from typing import Any, NamedTuple

import numpy as np

from rlrun.actions.exploring import gumbel
from rlrun.kernels.compiled import inlined, row_of, span, step_kernel
from rlrun.kernels.program import Program
from rlrun.learners.fused.actions.base import ActionValues
from rlrun.learners.fused.activations import exp
from rlrun.learners.fused.network import Forward, Values
from rlrun.learners.fused.passes import ZERO, Activations, clear
from rlrun.learners.fused.products import floats
from rlrun.records import Array

_ILLEGAL_LOGIT = np.float32(-1e30)
_NO_CHANCE = np.float32(-50)  # A log-probability below this counts as a chance of 0.


class MaskedStates(NamedTuple):
    """Input rows, `[rows, agents, row_width]`, and their masks if the task has any."""

    obs: Array
    legal: Array | None


class FixedValues(ActionValues):
    """`values` is one of the results of `forward`, in which each action has `atoms` outputs."""

    def __init__(self, program: Program, forward: Forward, values: Values, legal: Array | None, atoms: int) -> None:
        self._program = program
        self._forward = forward
        self._values = values
        self._atoms = atoms
        self._branches = values.branches
        self._entries = len(values.rows)
        self._samples = values.samples.shape[1] // values.q.shape[1]
        shape = (self._entries, values.q.shape[1])
        self._legal = np.broadcast_to(np.ones(shape[1], bool), shape) if legal is None else legal.reshape(shape)

    def best(self) -> Array:
        return self._highest(self._values.q, self._values.rows)

    def drawn(self, dice: Array, tau: Array) -> Array:
        """A game's moves have one branch."""
        noisy = floats(*self._legal.shape)
        self._program.add(_add_gumbel, noisy, self._values.q, self._values.rows, dice.ravel(), tau)
        return self._highest(noisy, np.arange(self._entries))

    def gather(self, action: Array) -> Array:
        return self._picked(self._values.samples, self._values.rows, action, self._samples)

    def log_chance(self, action: Array, tau: float) -> Array:
        return self._picked(self._log_policy(tau), np.arange(self._entries), action, 1, is_mean=False).ravel()

    def soft_value(self, tau: float) -> Array:
        log_chances = self._log_policy(tau)
        each = floats(len(self._branches), self._entries, self._samples)
        for own, result in zip(self._branches, each, strict=True):
            samples = _columns(self._values.samples, own, self._samples)
            self._program.add(_soft_value, result, samples, self._values.rows, log_chances[:, own], self._own_tau(tau))
        return self._summed(each, 1 / len(each))

    def taken(self, action: Array) -> Activations:
        atoms = self._picked(self._values.atoms, self._values.rows, action, self._atoms)
        self._action = action
        self._taken = Activations(atoms, floats(*atoms.shape), self._atoms)
        return self._taken

    def backward(self) -> None:
        delta = self._forward.outputs.delta
        slopes = self._summed(self._taken.delta[None], 1 / len(self._branches))
        self._program.add(clear, delta.ravel(), *delta.shape)
        spread = _spread_value if self._atoms == 1 else _spread_atoms
        for own, choices in zip(self._branches, self._action.reshape(self._entries, -1).T, strict=True):
            self._program.add(spread, _columns(delta, own, self._atoms), slopes, self._values.rows, choices)
        for run in self._forward.passes:
            run.backward()

    def _highest(self, q: Array, rows: Array) -> Array:
        action = np.zeros((self._entries, len(self._branches)), np.int64)
        for own, choices in zip(self._branches, action.T, strict=True):
            self._program.add(_best_choices, choices, q[:, own], rows, self._legal[:, own])
        return action

    def _picked(self, matrix: Array, rows: Array, action: Array, width: int, is_mean: bool = True) -> Array:
        """Gives the mean or the sum over the branches of the `width` columns that each one's choice has."""
        each = floats(len(self._branches), self._entries, width)
        pick = _pick_value if width == 1 else _pick_atoms
        for own, result, choices in zip(self._branches, each, action.reshape(self._entries, -1).T, strict=True):
            self._program.add(pick, result, _columns(matrix, own, width), rows, choices)
        return self._summed(each, 1 / len(each) if is_mean else 1.0)

    def _summed(self, each: Array, factor: float) -> Array:
        """Sums over the first axis and multiplies by `factor`. A single branch needs no step."""
        if len(self._branches) == 1:
            return np.asarray(each[0])
        total = floats(*each.shape[1:])
        self._program.add(_scaled_sum, total.ravel(), each.reshape(len(each), -1), factor)
        return total

    def _log_policy(self, tau: float) -> Array:
        q, rows = self._values.q, self._values.rows
        log_chances = floats(*self._legal.shape)
        for own in self._branches:
            allowed = self._legal[:, own]
            self._program.add(_log_softmax, log_chances[:, own], q[:, own], rows, allowed, self._own_tau(tau))
        return log_chances

    def _own_tau(self, tau: float) -> float:
        """Gives the temperature of one branch."""
        return float(tau * len(self._branches))


def _columns(matrix: Array, branch: slice, width: int) -> Array:
    return matrix[:, branch.start * width : branch.stop * width]


@inlined
def chance_of(log_chance: Any) -> Any:
    chance = exp(log_chance)
    return ZERO if log_chance < _NO_CHANCE else chance


@step_kernel
def _scaled_sum(total: Array, rows: Array, factor: float) -> None:
    for column in range(len(total)):
        total[column] = ZERO
    for row in range(len(rows)):
        values = row_of(rows, row)
        for column in range(len(total)):
            total[column] += np.float32(factor) * values[column]


@step_kernel
def _best_choices(actions: Array, q: Array, rows: Array, legal: Array) -> None:
    """Finds the first legal action of highest value, and action 0 where none is legal."""
    for entry in range(len(rows)):
        values, allowed = row_of(q, rows[entry]), row_of(legal, entry)
        best = 0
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
def _add_gumbel(noisy: Array, q: Array, rows: Array, dice: Array, tau: float) -> None:
    for entry in range(len(rows)):
        result, values = row_of(noisy, entry), row_of(q, rows[entry])
        for action in range(len(values)):
            result[action] = values[action] + np.float32(tau) * gumbel(dice[entry], action)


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
def _log_softmax(log_chances: Array, q: Array, rows: Array, legal: Array, tau: float) -> None:
    for entry in range(len(rows)):
        logits, values, allowed = row_of(log_chances, entry), row_of(q, rows[entry]), row_of(legal, entry)
        highest = np.float32(-np.inf)
        total = ZERO
        for action in range(len(logits)):
            logits[action] = values[action] / np.float32(tau) if allowed[action] else _ILLEGAL_LOGIT
            highest = logits[action] if logits[action] > highest else highest
        for action in range(len(logits)):
            logits[action] -= highest
            total += exp(logits[action])
        log_total = math.log(total)
        for action in range(len(logits)):
            logits[action] -= log_total


@step_kernel
def _soft_value(next_value: Array, values: Array, rows: Array, log_chances: Array, tau: float) -> None:
    atoms = next_value.shape[1]
    for entry in range(len(rows)):
        total, logs = row_of(next_value, entry), row_of(log_chances, entry)
        for atom in range(atoms):
            total[atom] = ZERO
        for action in range(len(logs)):
            own = span(row_of(values, rows[entry]), action * atoms, atoms)
            chance = chance_of(logs[action])
            for atom in range(atoms):
                total[atom] += chance * (own[atom] - np.float32(tau) * logs[action])
