"""What ends a run: its limits, and signals."""

import math
import sys
from time import perf_counter

from rlrun.config.schema import TrainConfig, seconds
from rlrun.stopping import StopRequest
from rlrun.training.tally import Tally

NEVER = sys.maxsize


class Limits:
    def __init__(self, train: TrainConfig, episodes: Tally, stop: StopRequest) -> None:
        self._episodes, self.stop = episodes, stop
        self._max_steps, self._max_episodes = train.steps or NEVER, train.episodes or NEVER
        self._max_seconds = math.inf if train.time_limit is None else seconds(train.time_limit)
        self._enough_return = math.inf if train.stop_at_return is None else train.stop_at_return
        self.eval_return = -math.inf
        self.start()

    def start(self) -> None:
        self._steps_before, self._count_before = self._episodes.steps, self._episodes.count
        self._started = perf_counter()
        self._deadline = self._started + self._max_seconds

    def reached(self, now: float) -> str | None:
        if self.stop.signal_number is not None:
            return "signal"
        if self.eval_return >= self._enough_return:
            return "return"
        if self._episodes.steps >= self._max_steps:
            return "steps"
        if self._episodes.count >= self._max_episodes:
            return "episodes"
        return "time_limit" if now >= self._deadline else None

    def safe_until(self) -> int:
        """The step up to which no count can pass its limit: each step might end an episode."""
        return min(self._max_steps, self._episodes.steps + self._max_episodes - self._episodes.count)

    def outlook(self, now: float) -> tuple[float | None, float | None]:
        """The share done and the seconds left, by whichever limit is nearest."""
        spent, episodes = now - self._started, self._episodes
        courses = [
            (done / limit, max(limit - done, 0) * spent / (done - before) if done > before else None)
            for before, done, limit in (
                (self._steps_before, episodes.steps, self._max_steps),
                (self._count_before, episodes.count, self._max_episodes),
                (0, spent, self._max_seconds),
            )
            if 0 < limit < NEVER
        ]
        share = min(max(share for share, _ in courses), 1.0) if courses else None
        return share, min((left for _, left in courses if left is not None), default=None)
