"""Counts steps and episodes, and sums each episode's rewards for the logs."""

from typing import Any

import numpy as np

from rlrun.envs.task import Task
from rlrun.kernels.compiled import Step, bind, inlined, is_alive, kernel, step_of, weight_at
from rlrun.records import Array, Counters, Rollout

_FEW_PAID_STEPS = 3
FINISHED_ROWS = 4096  # of finished episodes, which are copied out together so that Python runs rarely


@inlined
def _success_of(reported: Array) -> float:
    """A team's success is the mean over the agents that report one."""
    total = count = 0
    for success in reported:
        if success >= 0:
            total = total + success
            count = count + 1
    return total / count if count else np.nan


@inlined
def _copy_info(info: Any, t: int, lane: int, row: Array) -> None:
    if info is not None:
        for key in range(info.shape[2]):
            row[6 + key] = info[t, lane, key]


@inlined
def _widen(extremes: Array, kind: int, terminal: int, reward: float) -> None:
    extremes[kind, terminal, 0] = min(extremes[kind, terminal, 0], reward)
    extremes[kind, terminal, 1] = max(extremes[kind, terminal, 1], reward)


@kernel
def _record(
    returns: Array, extremes: Array, finished: Array, rollout: Rollout, shaped: Array, step: int, rows: int
) -> tuple[int, int]:
    """Sums the rewards, and writes a row of `finished` for each episode that ends. Gives the new `step` and `rows`."""
    for t in range(len(rollout.action)):
        for lane in range(len(returns)):
            if not rollout.episode_step[t, lane]:
                continue
            step += 1
            for agent in range(rollout.reward.shape[2]):
                at = (t, lane, agent)
                returns[lane, 0] += weight_at(rollout.reward_weight, at) * rollout.reward[at]
                returns[lane, 1] += weight_at(rollout.reward_weight, at) * shaped[at]
                if is_alive(rollout.alive, at):
                    _widen(extremes, 0, int(rollout.terminal[at]), rollout.reward[at])
                    _widen(extremes, 1, int(rollout.terminal[at]), shaped[at])
            if rollout.episode_end[t, lane]:
                row = finished[rows]
                rows = rows + 1
                row[0] = step
                row[1] = lane
                row[2] = rollout.episode_step[t, lane]
                row[3] = returns[lane, 0]
                row[4] = returns[lane, 1]
                row[5] = _success_of(rollout.success[t, lane])
                _copy_info(rollout.info, t, lane, row)
                returns[lane, 0] = returns[lane, 1] = 0
    return step, rows


class ReturnTracker:
    """`returns`, `[lanes, 2]`, holds the raw and the shaped return of each lane's open episode.

    `extremes`, `[raw or shaped, going on or terminal, least or greatest]`, spans all rewards that an agent has had.
    """

    def __init__(self, example: Rollout, counters: Counters, info_keys: tuple[str, ...]) -> None:
        self._counters = counters
        self.returns = np.zeros((example.action.shape[1], 2))
        self._finished = np.zeros((FINISHED_ROWS + example.episode_end.size, 6 + len(info_keys)))
        self.rows = 0
        # If log.info lists `success`, that key's column replaces the one for `is_success`.
        self._columns = {name: column for column, name in enumerate(("success", *info_keys), 5)}
        self._reported: set[str] = set()
        self._earlier: list[Array] = []
        self.extremes = np.tile([np.inf, -np.inf], (2, 2, 1))
        self._record = bind(
            _record, self.returns, self.extremes, self._finished, then=(example, example.reward, int, int)
        )

    def record(self, rollout: Rollout, shaped_reward: Array) -> None:
        self.count(*self._record(rollout, shaped_reward, self._counters.steps, self.rows))

    def recording_step(self, rollout: Rollout, shaped_reward: Array, steps: Array, rows: Array, result: Array) -> Step:
        """Gives `record` as a step, without `count`. `result` takes the new values of the two variables."""
        return step_of(self._record, rollout, shaped_reward, steps, rows, result=result)

    def count(self, steps: int, rows: int) -> None:
        """Takes the run's steps and the finished episodes' rows after recording."""
        self._counters.steps = steps
        self._counters.episodes += rows - self.rows
        self.rows = rows
        if rows >= FINISHED_ROWS:
            self._earlier.append(self._finished[:rows].copy())
            self.rows = 0

    def reported(self) -> set[str]:
        """Names what any episode so far has reported: `success`, and keys of `log.info`."""
        for episodes in (*self._earlier, self._finished[: self.rows]):
            self._reported |= {name for name, at in self._columns.items() if not np.isnan(episodes[:, at]).all()}
        return self._reported

    def take_finished(self) -> tuple[Array, dict[str, Array]]:
        """Gives the episodes that ended since the last call: rows of step, lane, length, return and shaped return.

        Beside them comes a column for each name in `reported`, which is NaN where an episode had no value.
        """
        names = self.reported()
        finished = np.concatenate([*self._earlier, self._finished[: self.rows]])
        self._earlier = []
        self.rows = 0
        return finished[:, :5], {name: finished[:, at] for name, at in self._columns.items() if name in names}


class RewardCopies:
    """Watches whether every agent of a team is paid a copy of one reward, which `env.team_reward: sum` adds up."""

    def __init__(self, task: Task) -> None:
        self._agents = task.spec.agents
        self._paid_steps = 0
        self.is_possible = self._agents > 1 and task.config.team_reward == "sum"

    def record(self, rollout: Rollout) -> None:
        acted = np.asarray(rollout.alive)[:-1]
        greatest = rollout.reward.max(axis=2, where=acted, initial=-np.inf)
        self.is_possible &= not (greatest > rollout.reward.min(axis=2, where=acted, initial=np.inf)).any()
        self._paid_steps += int(np.count_nonzero((greatest != 0) & (acted.sum(axis=2) > 1)))

    def warning(self) -> str | None:
        if not self.is_possible or self._paid_steps < _FEW_PAID_STEPS:
            return None
        problem = f"all {self._agents} agents get the same reward, and the team's return counts it once for each"
        return f"{problem}; to count it once, set `env.team_reward: mean`"
