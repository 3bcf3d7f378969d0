"""A trained network behind the environment's own observations and actions."""

from typing import Any

import numpy as np

from rlrun.networks.q_network import QNetwork, best_legal
from rlrun.records import Array
from rlrun.spaces import mask_in


class Policy:
    def __init__(self, network: QNetwork) -> None:
        self.network = network
        self._task = network.task
        self._write_obs = network.task.observation.writer()

    def reset(self) -> None:
        """Call at an episode's start. A policy that sees one observation at a time has nothing to forget."""

    def q_values(self, obs: Any, *, agent: int | str | None = None) -> Array:
        """A value for each action, in units of the shaped reward."""
        if agent not in (None, *range(self._task.agents)):
            raise ValueError(f"there is no agent {agent!r}: this policy has {self._task.agents}, numbered from 0")
        rows = np.zeros((1, self._task.observation.width), self._task.observation.dtype)
        self._write_obs(obs, rows[0])
        if not np.isfinite(rows).all():
            raise ValueError("the observation is not finite")
        return np.asarray(self.network.q_values(rows)[0])

    def act(self, obs: Any, mask: Any = None, *, agent: int | str | None = None) -> Any:
        """The best legal action. Without `mask`, a Dict observation's own `action_mask` counts."""
        legal = np.ones(self._task.action.count, bool)
        if mask is not None or (mask := mask_in(obs)) is not None:
            self._task.action.write_mask(mask, legal)
        if not legal.any():
            raise ValueError("the mask allows no action")
        return self._task.action.decode(int(best_legal(self.q_values(obs, agent=agent), legal)))
