"""The Munchausen bonus and the weights for gaps, the twins of those in `losses/td.py`."""

from rlrun.config.schema import AlgorithmConfig
from rlrun.kernels.compiled import step_kernel
from rlrun.kernels.program import Program
from rlrun.learners.fused.passes import ONE
from rlrun.learners.fused.products import floats
from rlrun.records import Array


def add_munchausen_bonus(program: Program, algorithm: AlgorithmConfig, rewards: Array, log_chance: Array) -> None:
    """Adds it to each column of `rewards`, `[entries, columns]`."""
    settings = (algorithm.munchausen_alpha, algorithm.munchausen_tau, algorithm.munchausen_floor)
    program.add(_add_bonus, rewards, log_chance, *map(float, settings))


def gap_weights(program: Program, weight: Array, taken: Array, best: Array, unit: Array, close_gap: Array) -> Array:
    """Gives `weight` times each entry's weight for the gap between `best` and `taken`, which are `[entries, 1]`."""
    program.add(_gap_weights, product := floats(len(weight)), weight, taken.ravel(), best.ravel(), unit, close_gap)
    return product


@step_kernel
def _add_bonus(rewards: Array, log_chance: Array, alpha: float, tau: float, floor: float) -> None:
    for entry in range(len(rewards)):
        scaled = tau * log_chance[entry]
        for column in range(rewards.shape[1]):
            rewards[entry, column] += alpha * (floor if scaled < floor else scaled)


@step_kernel
def _gap_weights(product: Array, weight: Array, taken: Array, best: Array, unit: Array, close_gap: Array) -> None:
    for entry in range(len(taken)):
        gap = (best[entry] - taken[entry]) * unit[0]
        share = close_gap[0] / gap if gap > close_gap[0] else ONE
        product[entry] = weight[entry] * share * share * share
