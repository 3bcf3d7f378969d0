"""A trained network behind the environment's own observations and actions."""

from typing import Any

import numpy as np

from rlrun.networks.q_network import QNetwork, best_legal
from rlrun.records import Array
from rlrun.spaces import blank_for, mask_in


class Policy:
    def __init__(self, network: QNetwork) -> None:
        self.network = network
        self._task = network.task
        self._write_obs = network.task.observation.writer()
        self.reset()

    def reset(self) -> None:
        """Call at an episode's start: forgets the stacked frames."""
        observation = self._task.observation
        shape = (self.network.config.frame_stack, observation.width)
        self._stack = np.full(shape, blank_for(observation.dtype), observation.dtype)

    def q_values(self, obs: Any, *, agent: int | str | None = None) -> Array:
        """A value for each action, in units of the shaped reward, as if `obs` came next. Remembers nothing."""
        return np.asarray(self.network.q_values(self._stack_with(obs, agent).reshape(1, -1))[0])

    def act(self, obs: Any, mask: Any = None, *, agent: int | str | None = None) -> Any:
        """The best legal action. Without `mask`, a Dict observation's own `action_mask` counts."""
        legal = np.ones(self._task.action.count, bool)
        if mask is not None or (mask := mask_in(obs)) is not None:
            self._task.action.write_mask(mask, legal)
        if not legal.any():
            raise ValueError("the mask allows no action")
        self._stack = self._stack_with(obs, agent)
        return self._task.action.decode(int(best_legal(self.network.q_values(self._stack.reshape(1, -1))[0], legal)))

    def _stack_with(self, obs: Any, agent: int | str | None) -> Array:
        if agent not in (None, *range(self._task.agents)):
            raise ValueError(f"there is no agent {agent!r}: this policy has {self._task.agents}, numbered from 0")
        stack = np.roll(self._stack, -1, axis=0)
        self._write_obs(obs, stack[-1])
        if not np.isfinite(stack[-1]).all():
            raise ValueError("the observation is not finite")
        return stack
