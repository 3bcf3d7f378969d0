"""What ends a run: its limits, and signals."""

import math
import sys
from collections.abc import Callable
from time import perf_counter

from rlrun.config.schema import TrainConfig, seconds
from rlrun.records import Counters
from rlrun.system.stopping import StopRequest

NEVER = sys.maxsize
# Each of these is a share of `train.time_limit` and a number of seconds.
_LEEWAY = (0.04, 0.5)  # The closing work is planned to end this long after the limit, by whichever is more.
_GRACE = (0.03, 1.0)  # It is cut short this much later, by whichever is more.
_SUMMARY = (0.1, 1.5)  # Saving and drawing the curve get at most the first, and else at least the second.
_MOST_RESERVED = 1 / 3  # of the limit: for starting up, and again for closing


class Limits:
    """`train.time_limit` covers the whole command, so training ends early by the time for starting and closing."""

    def __init__(self, train: TrainConfig, counters: Counters) -> None:
        self.stop = StopRequest()
        self.time_limit = math.inf if train.time_limit is None else seconds(train.time_limit)
        self.eval_return: float | None = None
        """The return that is compared with `train.stop_at_return`."""
        self.stopped_by: str | None = None
        self._counters = counters
        self._max_steps = train.steps or NEVER
        self._max_episodes = train.episodes or NEVER
        self._enough_return = math.inf if train.stop_at_return is None else train.stop_at_return
        self._closing_work: list[Callable[[], float]] = []
        self.start()

    def start(self, began: float = math.inf) -> None:
        """Starts the clock of training. `began` is the command's start, by `time.perf_counter`."""
        self._steps_before = self._counters.steps
        self._episodes_before = self._counters.episodes
        self._started = perf_counter()
        self._close_by = self._cut_at = self._ends_at = math.inf
        if (limit := self.time_limit) < math.inf:
            began = max(min(began, self._started), self._started - _MOST_RESERVED * limit)
            # On a slow machine, starting up shows that saving and leaving Python will be slow too.
            summary = min(_SUMMARY[0] * limit, max(_SUMMARY[1], (self._started - began) / 2))
            self._close_by = began + limit + max(_LEEWAY[0] * limit, _LEEWAY[1]) - summary
            self._cut_at = self._close_by + max(_GRACE[0] * limit, _GRACE[1])
            self._ends_at = min(self._started + limit, self._close_by)
        self._next_check = -math.inf if self.stopped_by else min(self._started + limit / 4, self._ends_at)

    def postpone(self, seconds: float) -> None:
        """Leaves this much time out of `train.time_limit`."""
        self._started += seconds
        self._close_by += seconds
        self._cut_at += seconds
        self._ends_at += seconds
        self._next_check += seconds

    def reached(self) -> str | None:
        """Names the cause if the run is to stop."""
        if self.eval_return is not None and self.eval_return >= self._enough_return:
            return "return"
        if self._counters.steps >= self._max_steps:
            return "steps"
        if self._counters.episodes >= self._max_episodes:
            return "episodes"
        if perf_counter() >= self._next_check and self._is_time_up():
            return self.stopped_by or "time_limit"
        return None if self.stop.signal_number is None else "signal"

    def safe_until(self) -> int:
        """Gives the step up to which no count can pass its limit, even if each step ends an episode."""
        by_episodes = self._counters.steps + self._max_episodes - self._counters.episodes
        return by_episodes if by_episodes < self._max_steps else self._max_steps

    def stop_for(self, cause: str) -> None:
        """Ends the run as a limit does. It uses the check of the time, so `reached` needs no further test."""
        self.stopped_by = cause
        self._next_check = -math.inf

    def reserve_seconds(self, expected: Callable[[], float]) -> None:
        """Reserves time for work at the run's end. `expected` estimates its seconds as the limit nears."""
        self._closing_work.append(expected)

    def seconds_to_close(self) -> float:
        """Gives the time that is left for the work at the run's end."""
        return max(self._close_by - perf_counter(), 0)

    def is_overdue(self) -> bool:
        return perf_counter() >= self._cut_at

    def outlook(self) -> tuple[float | None, float | None]:
        """Gives the share of the run that is done and the seconds left, by whichever limit is nearest."""
        spent = perf_counter() - self._started
        estimates = [
            (done / limit, max(limit - done, 0) * spent / (done - before) if done > before else None)
            for before, done, limit in (
                (self._steps_before, self._counters.steps, self._max_steps),
                (self._episodes_before, self._counters.episodes, self._max_episodes),
                (0, spent, self._ends_at - self._started),
            )
            if 0 < limit < NEVER
        ]
        share = min(max(share for share, _ in estimates), 1.0) if estimates else None
        return share, min((left for _, left in estimates if left is not None), default=None)

    def _is_time_up(self) -> bool:
        """Estimates the closing work again. If there is time left, it schedules the next check."""
        if self._next_check == -math.inf:
            return True
        closing = min(sum(expected() for expected in self._closing_work), _MOST_RESERVED * self.time_limit)
        now = perf_counter()
        self._ends_at = min(self._started + self.time_limit, self._close_by - closing)
        self._next_check = -math.inf if now >= self._ends_at else min(now + self.time_limit / 100, self._ends_at)
        return now >= self._ends_at
