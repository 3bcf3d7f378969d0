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
_MOST_SPARED = 1 / 3  # of the limit: for starting up, and again for closing


class Limits:
    """`train.time_limit` is for the whole command, so training ends early by what starting and closing take."""

    def __init__(self, train: TrainConfig, counters: Counters, stop: StopRequest) -> None:
        self._counters, self.stop = counters, stop
        self._max_steps, self._max_episodes = train.steps or NEVER, train.episodes or NEVER
        self.time_limit = math.inf if train.time_limit is None else seconds(train.time_limit)
        self._closing_work: dict[str, Callable[[], float]] = {}
        self._enough_return = math.inf if train.stop_at_return is None else train.stop_at_return
        self.eval_return: float | None = None
        self.stopped_by: str | None = None
        self.start()

    def stop_for(self, cause: str) -> None:
        """Ends the run as a limit does. It moves the deadline, so that the loop has nothing more to test."""
        self.stopped_by, self._deadline = cause, -math.inf

    def keep_seconds(self, name: str, expected: Callable[[], float]) -> None:
        """Keeps time for work at the run's end. `expected` gives its seconds, and is asked as the limit nears."""
        self._closing_work[name] = expected

    def seconds_to_close(self) -> float:
        """Gives the time that is left for the work at the run's end."""
        return max(self._close_by - perf_counter(), 0)

    def is_overdue(self) -> bool:
        return perf_counter() >= self._cut_at

    def start(self, began: float = math.inf) -> None:
        """`began` is when the command did, by `time.perf_counter`."""
        self._steps_before, self._episodes_before = self._counters.steps, self._counters.episodes
        self._started = perf_counter()
        self._close_by = self._cut_at = self._ends_at = math.inf
        if (limit := self.time_limit) < math.inf:
            began = max(min(began, self._started), self._started - _MOST_SPARED * limit)
            # Loading Matplotlib and leaving Python take about half as long as starting up did.
            summary = min(_SUMMARY[0] * limit, max(_SUMMARY[1], (self._started - began) / 2))
            self._close_by = began + limit + max(_LEEWAY[0] * limit, _LEEWAY[1]) - summary
            self._cut_at = self._close_by + max(_GRACE[0] * limit, _GRACE[1])
            self._ends_at = min(self._started + limit, self._close_by)
        self._deadline = -math.inf if self.stopped_by else min(self._started + limit / 4, self._ends_at)

    def reached(self) -> str | None:
        """Names the cause if the run is to stop."""
        if self.eval_return is not None and self.eval_return >= self._enough_return:
            return "return"
        if self._counters.steps >= self._max_steps:
            return "steps"
        if self._counters.episodes >= self._max_episodes:
            return "episodes"
        if perf_counter() >= self._deadline and self._is_time_up():
            return self.stopped_by or "time_limit"
        return None if self.stop.signal_number is None else "signal"

    def safe_until(self) -> int:
        """Gives the step up to which no count can pass its limit, even if each step ends an episode."""
        by_episodes = self._counters.steps + self._max_episodes - self._counters.episodes
        return by_episodes if by_episodes < self._max_steps else self._max_steps

    def outlook(self) -> tuple[float | None, float | None]:
        """Gives the share of the run that is done and the seconds left, by whichever limit is nearest."""
        spent, counters = perf_counter() - self._started, self._counters
        estimates = [
            (done / limit, max(limit - done, 0) * spent / (done - before) if done > before else None)
            for before, done, limit in (
                (self._steps_before, counters.steps, self._max_steps),
                (self._episodes_before, counters.episodes, self._max_episodes),
                (0, spent, self._ends_at - self._started),
            )
            if 0 < limit < NEVER
        ]
        share = min(max(share for share, _ in estimates), 1.0) if estimates else None
        return share, min((left for _, left in estimates if left is not None), default=None)

    def _is_time_up(self) -> bool:
        """If it is not, this moves the deadline to the next look at what closing will take."""
        if self._deadline == -math.inf:
            return True
        closing = min(sum(expected() for expected in self._closing_work.values()), _MOST_SPARED * self.time_limit)
        now, self._ends_at = perf_counter(), min(self._started + self.time_limit, self._close_by - closing)
        self._deadline = -math.inf if now >= self._ends_at else min(now + self.time_limit / 100, self._ends_at)
        return now >= self._ends_at
