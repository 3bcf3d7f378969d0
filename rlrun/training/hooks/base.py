"""The Hook seam: work that falls due between cycles of the loop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Any, NamedTuple

from rlrun.config.schema import Config
from rlrun.records import Listener, Notice
from rlrun.store.run_folder import RunFolder
from rlrun.training.agent import Agent
from rlrun.training.clock import Clock
from rlrun.training.hooks.intervals import Interval
from rlrun.training.limits import NEVER, Limits

FIRST_DOUBLING = 10_000


@dataclass(frozen=True)
class RunContext:
    """The parts of a run that most hooks read. It holds no hook."""

    agent: Agent
    limits: Limits
    clock: Clock
    listener: Listener

    @property
    def config(self) -> Config:
        return self.agent.config

    @property
    def steps(self) -> int:
        return self.agent.counters.steps

    @property
    def mean_episode_length(self) -> float:
        return self.steps / max(self.agent.counters.episodes, 1)

    def wait_for_learner(self) -> None:
        """Waits for the current round of `train.overlap`, and raises if the weights have diverged."""
        with self.clock.timing("learn"):
            self.agent.wait_for_learner()
        self.agent.learner.check_finite()

    def warn(self, text: str) -> None:
        self.listener(Notice(text, is_warning=True))


class Due(NamedTuple):
    """A step, a reading of `time.perf_counter` and a count of episodes. A hook is due at whichever comes first."""

    step: int = NEVER
    time: float = math.inf
    episode: int = NEVER


NOW = Due(step=0)


@dataclass
class Timer:
    """Falls due at each multiple of `steps`, and `seconds` after its last restart.

    With `steps="auto"`, for a run of unknown length, the interval is `first` up to step `FIRST_DOUBLING`. It then
    doubles whenever the steps do, and is never below `shortest`.
    """

    steps: Interval = None
    seconds: float = math.inf
    first: int = 1000
    shortest: int = 0

    def __post_init__(self) -> None:
        self.due = Due()
        self.restarted_at = 0

    def restart(self, step: int) -> None:
        self.due = Due(self.step_after(step), perf_counter() + self.seconds)
        self.restarted_at = step

    def step_after(self, step: int) -> int:
        interval = self.steps
        if interval == "auto":
            interval = max(self.first << (step // FIRST_DOUBLING).bit_length(), self.shortest)
        return (step // interval + 1) * interval if interval else NEVER


class Hook:
    """Most hooks set a `timer` and define `run`. The timer is restarted after `start` and after each `run`."""

    uses_learner = True
    """Whether `run` must wait for the current round of `train.overlap`."""

    @cached_property
    def timer(self) -> Timer:
        return Timer()

    def start(self, folder: RunFolder, state: Any) -> None:
        """Is called before the loop. After a resume, `state` is what `state_dict` gave, and else None."""

    def next_due(self) -> Due:
        return self.timer.due

    def run(self) -> None:
        """Is called when the hook is due."""

    def finish(self) -> None:
        """Is called once the loop has stopped at a limit or for a signal, and not after an error."""

    def state_dict(self) -> Mapping[str, Any]:
        """Gives the arrays and JSON values that a checkpoint is to keep."""
        return {}
