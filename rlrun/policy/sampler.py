"""How a policy chooses among the actions that it has valued."""

from collections.abc import Sequence
from random import Random

import numpy as np

from rlrun.actions.sets import best_legal
from rlrun.networks.network import Network
from rlrun.policy.skill import branch_numbers, checked_skill, index_at, probabilities_of
from rlrun.records import Array
from rlrun.seeds import derive_key

ONE_BRANCH = (slice(None),)


class Sampler:
    """Works on one state's `values`. `legal` is a mask like them, or None for all. Each branch chooses by itself.

    Without a `seed`, its own random numbers differ from one process to the next.
    """

    def __init__(self, network: Network, skill: float = 1.0, seed: int | None = 0) -> None:
        self.skill = checked_skill(skill)
        self._network = network  # Its temperature and unit may still be changing in training.
        self._generator = Random(None if seed is None else derive_key(seed, "policy"))

    @property
    def is_greedy(self) -> bool:
        return self.skill == 1 and not self._network.temperature.item()

    def probabilities(self, values: Array, legal: Array | None, branches: Sequence[slice] = ONE_BRANCH) -> Array:
        temperature = self._network.temperature.item() * len(branches)
        unit = self._network.value_unit.item()
        legal = np.ones(len(values), bool) if legal is None else legal
        probabilities = np.zeros(len(values))
        for own in branches:
            if not legal[own].any():
                raise ValueError("the mask allows no action")
            # Values that have diverged still give a legal action, as they do for a greedy policy.
            if self.is_greedy or not np.isfinite(allowed := values[own][legal[own]]).all():
                probabilities[own][best_legal(values[own], legal[own])] = 1
            else:
                probabilities[own][legal[own]] = probabilities_of(allowed, temperature, unit, self.skill)
        return probabilities

    def sample(
        self, values: Array, legal: Array | None, branches: Sequence[slice] = ONE_BRANCH, random: float | None = None
    ) -> Array:
        """Gives a choice for each branch. `random` takes the place of its own next number."""
        if random is not None and not 0 <= random <= 1:
            raise ValueError(f"`random` must be from 0 to 1, got {random!r}")
        probabilities = self.probabilities(values, legal, branches)
        numbers = branch_numbers(self._generator.random() if random is None else float(random))
        return np.array([index_at(probabilities[own], next(numbers)) for own in branches])
