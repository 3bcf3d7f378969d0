"""Counts steps and episodes, and sums each episode's rewards for the logs."""

import numpy as np

from rlrun.compiled import bind, kernel, weight_at
from rlrun.records import Array, Counters, Rollout

_ROWS = 4096  # of finished episodes, which are copied out together so that Python runs rarely


@kernel
def _record(returns: Array, finished: Array, rollout: Rollout, shaped: Array, step: int, rows: int) -> tuple[int, int]:
    """Gives the new count of steps, and of the `rows` in use in `finished`."""
    for t in range(len(rollout.action)):
        for lane in range(len(returns)):
            if not rollout.episode_step[t, lane]:
                continue
            step += 1
            for agent in range(rollout.action.shape[2]):
                at = (t, lane, agent)
                returns[lane, 0] += weight_at(rollout.reward_weight, at) * rollout.reward[at]
                returns[lane, 1] += weight_at(rollout.reward_weight, at) * shaped[at]
            if rollout.episode_end[t, lane]:
                row, rows = finished[rows], rows + 1
                row[0], row[1], row[2] = step, lane, rollout.episode_step[t, lane]
                row[3], row[4] = returns[lane, 0], returns[lane, 1]
                returns[lane, 0] = returns[lane, 1] = 0
    return step, rows


class ReturnTracker:
    """`returns`, `[lanes, 2]`, holds the raw and the shaped return of each lane's open episode."""

    def __init__(self, example: Rollout, counters: Counters) -> None:
        self._counters, self.returns = counters, np.zeros((example.action.shape[1], 2))
        self._finished, self._rows = np.zeros((_ROWS + example.episode_end.size, 5)), 0
        self._earlier: list[Array] = []
        self._record = bind(_record, self.returns, self._finished, then=(example, example.reward, int, int))

    def record(self, rollout: Rollout, shaped_reward: Array) -> None:
        self._counters.steps, rows = self._record(rollout, shaped_reward, self._counters.steps, self._rows)
        self._counters.episodes, self._rows = self._counters.episodes + rows - self._rows, rows
        if rows >= _ROWS:
            self._earlier.append(self._finished[:rows].copy())
            self._rows = 0

    def take_finished(self) -> Array:
        """Gives the episodes that ended since the last call: rows of step, lane, length, return and shaped return."""
        finished = np.concatenate([*self._earlier, self._finished[: self._rows]])
        self._earlier, self._rows = [], 0
        return finished
