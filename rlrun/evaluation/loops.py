"""Detects episodes in which a policy is stuck in a loop."""

from collections import deque

import numpy as np

from rlrun.envs.reading.tabular import TabularModel
from rlrun.records import Array, Rollout

WATCHED_STEPS = 64
_FEWEST_STEPS = 8


class Trace:
    """An episode so far: its rewards, the first agent's actions, and its last observations as bytes."""

    def __init__(self) -> None:
        self.rewards: list[float] = []
        self.actions: list[int] = []
        self.observations: deque[bytes] = deque(maxlen=WATCHED_STEPS)

    def add(self, rollout: Rollout, lane: int) -> None:
        """Takes the lane's step from a rollout of one time step. A team's reward is its weighted sum."""
        reward, weight = rollout.reward, rollout.reward_weight
        self.rewards.append(
            float(reward.item(0, lane, 0) if weight is None else np.vdot(weight[0, lane], reward[0, lane]))
        )
        self.actions.append(rollout.action.item(0, lane, 0))
        self.observations.append(rollout.obs[0, lane].tobytes())

    def loop_reward(self) -> float | None:
        """Gives the reward per step of the loop that the episode is in, or None if it is in none.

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
    is_possible = model.probability[chosen] > 0
    next_state, terminal = model.next_state[chosen], model.terminal[chosen]
    can_end: Array = np.zeros(len(actions), bool)
    while ((more := np.asarray((is_possible & (terminal | can_end[next_state])).any(axis=1))) != can_end).any():
        can_end = more
    return float(model.start @ ~can_end)
