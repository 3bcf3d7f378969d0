"""What the actor's network takes: the rows that the replay will later put together for the same steps."""

import numpy as np

from rlrun.records import InputLayout, Rollout, StateDict
from rlrun.spaces.observations import blank_for


class Sights:
    """Where the layout asks for nothing more, `rows` are the observations themselves."""

    def __init__(self, steps: Rollout) -> None:
        self._steps, self.rows = steps, steps.obs

    def begin_episodes(self, lanes: list[int]) -> None:
        """Follows a restart of these lanes."""

    def push(self, tick: int) -> None:
        """Follows each tick."""

    def carry_over(self, ticks: int) -> None:
        self._steps.carry_over(ticks)

    def state(self) -> StateDict:
        return {}

    def restore(self, state: StateDict) -> None:
        """The lanes show their observations again by themselves."""


class RememberedSights(Sights):
    """A new episode's stack is blank but for its end, and it has no last action."""

    def __init__(self, steps: Rollout, layout: InputLayout) -> None:
        super().__init__(steps)
        self._width, self._blank = steps.obs.shape[-1], blank_for(steps.obs.dtype)
        stacked = layout.stack * self._width
        self.rows = np.zeros((*steps.obs.shape[:-1], stacked + layout.flags), steps.obs.dtype)
        self._stacks, names, self._last_actions = np.split(self.rows, [stacked, stacked + layout.names], axis=-1)
        names[...] = np.eye(*names.shape[2:])
        self._actions, self._is_stacked = np.arange(layout.last_actions), layout.stack > 1

    def begin_episodes(self, lanes: list[int]) -> None:
        self._stacks[0, lanes], self._last_actions[0, lanes] = self._blank, 0
        self._stacks[0, :, :, -self._width :] = self._steps.obs[0]

    def push(self, tick: int) -> None:
        steps, width, stacks = self._steps, self._width, self._stacks[tick + 1]
        is_new = steps.episode_end[tick] | (steps.episode_step[tick] == 0)
        if self._is_stacked:
            stacks[..., :-width] = self._stacks[tick, ..., width:]
            stacks[is_new] = self._blank
        stacks[..., -width:] = steps.obs[tick + 1]
        if len(self._actions):
            acted = ~is_new[:, None] if steps.alive is None else ~is_new[:, None] & steps.alive[tick]
            self._last_actions[tick + 1] = np.where(acted, steps.action[tick], -1)[..., None] == self._actions

    def carry_over(self, ticks: int) -> None:
        super().carry_over(ticks)
        self.rows[0] = self.rows[ticks]

    def state(self) -> StateDict:
        return {"rows": self.rows[0]}

    def restore(self, state: StateDict) -> None:
        self.rows[0] = state["rows"]


def sights_for(steps: Rollout, layout: InputLayout) -> Sights:
    return Sights(steps) if layout == InputLayout() else RememberedSights(steps, layout)
