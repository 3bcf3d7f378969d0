"""What the actor sees under `network.frame_stack`: each lane's last observations, oldest first."""

import numpy as np

from rlrun.records import Steps
from rlrun.spaces import blank_for


class Stacks:
    """`obs` has the rows of `steps.obs`, each `depth` times as wide. A new episode's stack is blank but for its end."""

    def __init__(self, steps: Steps, depth: int) -> None:
        self._steps, self._width, self._blank = steps, steps.obs.shape[-1], blank_for(steps.obs.dtype)
        self.obs = np.zeros((*steps.obs.shape[:-1], depth * self._width), steps.obs.dtype)

    def begin_episodes(self, lanes: list[int]) -> None:
        self.obs[0, lanes] = self._blank
        self.obs[0, :, :, -self._width :] = self._steps.obs[0]

    def push(self, tick: int) -> None:
        steps, width, stacks = self._steps, self._width, self.obs[tick + 1]
        stacks[..., :-width] = self.obs[tick, ..., width:]
        stacks[steps.episode_end[tick] | (steps.age[tick] == 0)] = self._blank
        stacks[..., -width:] = steps.obs[tick + 1]
