"""Munchausen targets (Vieillard et al., 2020), the twins of those in `losses/td.py`."""

import math

import numpy as np

from rlrun.config.schema import AlgorithmConfig
from rlrun.kernels.compiled import row_of, span, step_kernel
from rlrun.kernels.program import Program
from rlrun.learners.fused.activations import exp
from rlrun.learners.fused.network import Values
from rlrun.learners.fused.passes import ZERO
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.td import atoms_of, legal_rows, mean_of_branches, value_of
from rlrun.records import Array

_ILLEGAL_LOGIT = np.float32(-1e30)
_NO_CHANCE = np.float32(-50)  # a log-probability below this counts as a chance of 0


def add_bonus(
    program: Program, algorithm: AlgorithmConfig, reward: Array, now: Values, legal: Array | None, action: Array
) -> None:
    """Adds the scaled log-probability of each entry's action to `reward`, `[entries]`."""
    log_chances, tau = _log_chances(program, algorithm, now, legal)
    taken = value_of(
        program, Values(log_chances, log_chances, np.arange(len(now.rows)), now.branches, log_chances), action, 1
    )
    alpha, floor = float(algorithm.munchausen_alpha), float(algorithm.munchausen_floor)
    program.add(_add_bonus, reward, taken.ravel(), alpha, tau, floor)


def soft_value(program: Program, algorithm: AlgorithmConfig, values: Values, legal: Array | None, atoms: int) -> Array:
    """Gives `[entries, atoms]`."""
    log_chances, tau = _log_chances(program, algorithm, values, legal)
    each = floats(len(values.branches), len(values.rows), atoms)
    for own, result in zip(values.branches, each, strict=True):
        program.add(_soft_value, result, atoms_of(own, values.atoms, atoms), values.rows, log_chances[:, own], tau)
    return mean_of_branches(program, each)


def _log_chances(
    program: Program, algorithm: AlgorithmConfig, values: Values, legal: Array | None
) -> tuple[Array, float]:
    """Also gives the temperature of one branch."""
    log_chances, tau = (
        floats(len(values.rows), values.q.shape[1]),
        float(algorithm.munchausen_tau * len(values.branches)),
    )
    for own in values.branches:
        program.add(
            _log_policy, log_chances[:, own], values.q[:, own], values.rows, legal_rows(legal, values)[:, own], tau
        )
    return log_chances, tau


@step_kernel
def _log_policy(log_chances: Array, q: Array, rows: Array, legal: Array, tau: float) -> None:
    for entry in range(len(rows)):
        logits, values, allowed = row_of(log_chances, entry), row_of(q, rows[entry]), row_of(legal, entry)
        highest, total = np.float32(-np.inf), ZERO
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
def _add_bonus(reward: Array, log_chance: Array, alpha: float, tau: float, floor: float) -> None:
    for entry in range(len(reward)):
        scaled = tau * log_chance[entry]
        reward[entry] += alpha * (floor if scaled < floor else scaled)


@step_kernel
def _soft_value(next_value: Array, values: Array, rows: Array, log_chances: Array, tau: float) -> None:
    atoms = next_value.shape[1]
    for entry in range(len(rows)):
        total, logs = row_of(next_value, entry), row_of(log_chances, entry)
        for atom in range(atoms):
            total[atom] = ZERO
        for action in range(len(logs)):
            chance, own = exp(logs[action]), span(row_of(values, rows[entry]), action * atoms, atoms)
            chance = ZERO if logs[action] < _NO_CHANCE else chance
            for atom in range(atoms):
                total[atom] += chance * (own[atom] - np.float32(tau) * logs[action])
