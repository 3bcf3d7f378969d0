"""What ends a run: its limits, and signals."""

import math
import sys
from time import perf_counter

from rlrun.config.schema import TrainConfig, seconds
from rlrun.records import Counters
from rlrun.stopping import StopRequest

NEVER = sys.maxsize


class Limits:
    def __init__(self, train: TrainConfig, counters: Counters, stop: StopRequest) -> None:
        self._counters, self.stop = counters, stop
        self._max_steps, self._max_episodes = train.steps or NEVER, train.episodes or NEVER
        self._max_seconds = math.inf if train.time_limit is None else seconds(train.time_limit)
        self._enough_return = math.inf if train.stop_at_return is None else train.stop_at_return
        self.eval_return: float | None = None
        self.stopped_by: str | None = None
        self.start()

    def stop_for(self, cause: str) -> None:
        """Ends the run as a limit does. It moves the deadline, so that the loop has nothing more to test."""
        self.stopped_by, self._max_seconds, self._deadline = cause, -math.inf, -math.inf

    def start(self) -> None:
        self._steps_before, self._episodes_before = self._counters.steps, self._counters.episodes
        self._started = perf_counter()
        self._deadline = self._started + self._max_seconds

    def reached(self) -> str | None:
        """Names the cause if the run is to stop."""
        if self.eval_return is not None and self.eval_return >= self._enough_return:
            return "return"
        if self._counters.steps >= self._max_steps:
            return "steps"
        if self._counters.episodes >= self._max_episodes:
            return "episodes"
        if perf_counter() >= self._deadline:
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
                (0, spent, self._max_seconds),
            )
            if 0 < limit < NEVER
        ]
        share = min(max(share for share, _ in estimates), 1.0) if estimates else None
        return share, min((left for _, left in estimates if left is not None), default=None)
