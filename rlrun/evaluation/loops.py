"""Finds out whether a policy goes round in circles."""

from collections import deque

import numpy as np

from rlrun.envs.reading.tabular import TabularModel
from rlrun.records import Array

WATCHED_STEPS = 64
_FEWEST_STEPS = 8


class Trace:
    """An episode so far: its rewards, the first agent's actions, and its last observations as bytes."""

    def __init__(self) -> None:
        self.rewards: list[float] = []
        self.actions: list[int] = []
        self.observations: deque[bytes] = deque(maxlen=WATCHED_STEPS)

    def loop_reward(self) -> float | None:
        """Gives the reward a step of the loop that the episode is in, or None if it is in none.

        In a loop, the last observations repeat with one period, at least twice over. They are the last
        `WATCHED_STEPS`, or the second half of a shorter episode.
        """
        count = min(WATCHED_STEPS, len(self.rewards) // 2)
        last = list(self.observations)[-count:]
        for period in range(1, count // 2 + 1) if count >= _FEWEST_STEPS else ():
            if last[-1] == last[-1 - period] and last[period:] == last[:-period]:
                return sum(self.rewards[-period:]) / period
        return None


def share_never_ending(model: TabularModel, actions: Array) -> float:
    """Gives the chance of a start from which the policy `actions[state]` has no way to terminate."""
    chosen = np.arange(len(actions)), actions
    is_possible, next_state, terminal = model.probability[chosen] > 0, model.next_state[chosen], model.terminal[chosen]
    can_end: Array = np.zeros(len(actions), bool)
    while ((more := np.asarray((is_possible & (terminal | can_end[next_state])).any(axis=1))) != can_end).any():
        can_end = more
    return float(model.start @ ~can_end)
