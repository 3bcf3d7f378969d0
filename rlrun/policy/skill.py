"""From one state's values to each action's probability, and from those to a choice.

`source/sampling.py` and `onnx_sampling.py` are the twins of these functions in exports. Change all three together.
"""

import math
from collections.abc import Iterator
from numbers import Real

import numpy as np

from rlrun.errors import UserError
from rlrun.records import Array

NOISE = 0.5
"""A lapse adds at least this temperature, times the geometric mean of the state's mean gap and the value unit."""
LEAST_TEMPERATURE = 1e-30  # Equal values then need no case of their own.
LEAST_PROBABILITY = 1e-30  # A smaller one is never drawn, since a float32 may round it to 0.

# Park and Miller's generator. Its products are exact in a float64, so every language gets the same numbers.
SEEDS, MULTIPLIER, MODULUS = 2**30, 48271, 2**31 - 1


def checked_skill(skill: float, key: str = "skill") -> float:
    if not (isinstance(skill, Real) and 0 <= skill <= 1):
        raise UserError(f"{key} must be from 0, for random play, to 1, for full strength; got {skill!r}")
    return float(skill)


def probabilities_of(values: Array, temperature: float, unit: float, skill: float) -> Array:
    """Mixes the policy's own probabilities for the legal `values` with those of a lapse. Its own share is skill^1.5.

    A lapse is a softmax whose temperature grows without bound as the skill falls. A gap is what an action is worth
    less than the best. The temperature follows the root of the mean gap, so that a task with small gaps is still
    played well, and of two states the one with less at stake gets more mistakes.

    A rising temperature alone would lose almost nothing at first, and the upper skills would all play alike.
    """
    gaps = float(values.max()) - values.astype(np.float64)
    own = np.exp(-gaps / temperature) if temperature else np.arange(len(gaps)) == gaps.argmin()
    if skill == 1:
        return np.asarray(own / own.sum())
    divisor = max(skill * temperature + NOISE * math.sqrt(gaps.mean() * unit), LEAST_TEMPERATURE)
    lapse = np.exp(-gaps * skill / divisor)
    share = skill * math.sqrt(skill)
    return np.asarray(share * own / own.sum() + (1 - share) * lapse / lapse.sum())


def index_at(probabilities: Array, random: float) -> int:
    """Gives the last possible choice whose predecessors' probabilities sum to at most `random`."""
    possible = np.flatnonzero(probabilities > LEAST_PROBABILITY)
    return int(possible[np.searchsorted(probabilities[possible[:-1]].cumsum(), random, side="right")])


def branch_numbers(random: float) -> Iterator[float]:
    """Yields a random number for each branch of an action. The first is the given one, and it seeds the others."""
    yield random
    state = math.floor(random * SEEDS) + 1
    while True:
        state = state * MULTIPLIER % MODULUS
        yield state / MODULUS
