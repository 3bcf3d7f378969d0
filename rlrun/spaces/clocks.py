"""Finds inputs that act as a clock: they move one way across episodes, so a policy later meets only unseen values."""

from collections.abc import Sequence

import numpy as np

from rlrun.records import Array, Rollout
from rlrun.spaces.observations import ObservationSpec

MOST_ROWS = 512
_BLOCKS = 8
_FEWEST_EPISODES = 4  # Within one episode, many a sound input only rises.
_NAMED = 3


def clock_inputs(observation: ObservationSpec, rows: Array, episodes: int) -> list[str]:
    """Names the clocks in `rows`: one agent's stored observations, spread evenly and in order over `episodes`.

    They are cut into blocks. A clock's values in each block lie beyond those of the block before the last.
    """
    if episodes < _FEWEST_EPISODES or len(rows) < 4 * _BLOCKS:
        return []
    names: list[str] = []
    for part, span in observation.spans():
        if part.is_measure:
            blocks = np.array_split(rows[:, span].copy().view(np.float32), _BLOCKS)
            low, high = np.stack([np.quantile(one, (0.05, 0.95), axis=0, method="nearest") for one in blocks], axis=1)
            is_clock = (low[2:] > high[:-2]).all(axis=0) | (high[2:] < low[:-2]).all(axis=0)
            names += map(part.entry_name, np.flatnonzero(is_clock).tolist())
    return names


def clock_warning(names: Sequence[str]) -> str | None:
    if not names:
        return None
    listed = ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    return (
        f"An input moves one way across episodes, as a clock does: {listed}. The policy will meet values that it never "
        "learned from, and get worse. Leave it out, or count it from the episode's start."
    )


class ClockWatch:
    """Keeps an even sample of the first agent's observations, from rollouts of one lane and one time step."""

    def __init__(self, observation: ObservationSpec) -> None:
        self._observation = observation
        self._rows: list[Array] = []
        self._steps = self._episodes = 0
        self._every = 1

    def record(self, rollout: Rollout) -> None:
        self._episodes += rollout.episode_end.item()
        if rollout.alive is not None and not rollout.alive[0, 0, 0]:
            return
        if self._steps % self._every == 0:
            self._rows.append(rollout.obs[0, 0, 0].copy())
        if len(self._rows) > MOST_ROWS:
            self._rows = self._rows[::2]
            self._every *= 2
        self._steps += 1

    def warning(self) -> str | None:
        return clock_warning(clock_inputs(self._observation, np.array(self._rows), self._episodes))
