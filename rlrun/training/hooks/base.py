"""The Hook seam: `next_due(view)`, `uses_learner(view)`, `run(view)` and `state_dict()`."""

import math
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Literal, NamedTuple

from rlrun.evaluation.best import BestModelTracker
from rlrun.records import Listener, StateDict
from rlrun.store.run_folder import RunFolder
from rlrun.training.agent import Agent
from rlrun.training.clock import Clock
from rlrun.training.limits import NEVER, Limits

FIRST_DOUBLING = 10_000


class CallbackEvent(NamedTuple):
    method: str
    values: dict[str, Any]
    is_closing: bool
    """Whether it comes only because the command ends here, so that an unbroken run would not have it."""


@dataclass
class RunView:
    """What a hook sees of the run."""

    agent: Agent
    limits: Limits
    folder: RunFolder
    listener: Listener
    hooks: dict[str, "Hook"]
    clock: Clock = field(default_factory=Clock)
    best: BestModelTracker = field(default_factory=BestModelTracker)
    new_metrics: dict[str, float] = field(default_factory=dict)
    """Whatever a hook puts here goes into a row of metrics.jsonl at this step."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """The rows of metrics.jsonl so far."""
    validation: dict[str, float] = field(default_factory=dict)
    """What a data set last said of the weights."""
    callback_methods: set[str] = field(default_factory=set)
    """The methods that any of the user's callbacks defines."""
    callback_events: list[CallbackEvent] = field(default_factory=list)

    def tell(self, method: str, values: dict[str, Any], is_closing: bool = False) -> None:
        """Keeps an event for the callbacks, which get it once the other hooks have run."""
        if method in self.callback_methods:
            self.callback_events.append(CallbackEvent(method, values, is_closing))

    @property
    def steps(self) -> int:
        return self.agent.counters.steps


class Due(NamedTuple):
    """A hook is due at this step or at this reading of `time.perf_counter`, whichever comes first."""

    step: int = NEVER
    time: float = math.inf


class Hook:
    """Work that falls due between cycles of the loop. Most hooks only set an interval and define `run`."""

    every_steps: int | Literal["auto"] | None = None
    """`auto` suits a run of unknown length: `first_interval` up to `FIRST_DOUBLING`, then doubled as the steps are."""
    first_interval = 1000
    shortest_auto_interval = 0
    every_seconds = math.inf
    _due = Due()

    def next_due(self, view: RunView) -> Due:
        return self._due

    def plan(self, view: RunView) -> None:
        """Sets the next due step and time. It is called after `start`, and after each `run`."""
        self._due = Due(self.step_after(view.steps), perf_counter() + self.every_seconds)

    def step_after(self, step: int) -> int:
        """Gives the next multiple of the interval."""
        interval = self.every_steps
        if interval == "auto":
            interval = max(self.first_interval << (step // FIRST_DOUBLING).bit_length(), self.shortest_auto_interval)
        return (step // interval + 1) * interval if interval else NEVER

    def make_due(self, view: RunView) -> None:
        self._due = Due(view.steps)

    def start(self, view: RunView, state: StateDict | None) -> None:
        """Is called before the loop. After a resume, `state` is what `state_dict` gave."""

    def uses_learner(self, view: RunView) -> bool:
        """Whether `run` must wait for the running round of `train.overlap`, during which no environment steps."""
        return True

    def run(self, view: RunView) -> None:
        """Is called when the hook is due."""

    def finish(self, view: RunView) -> None:
        """Is called once the loop has stopped at a limit or for a signal, and not after an error."""

    def state_dict(self, view: RunView) -> StateDict:
        """Gives the arrays and JSON values that a checkpoint is to keep."""
        return {}


class Hooks:
    """Runs each of a run's hooks when it is due. The loop ends its rollouts at `next_step`.

    `saved` is a checkpoint. A hook that was due and had not finished when it was saved is due again.
    """

    next_step: int
    _next_time: float

    def __init__(self, view: RunView, saved: StateDict | None) -> None:
        self._view, self._counters, self.were_interrupted = view, view.agent.counters, bool(saved and saved["due"])
        for name, hook in view.hooks.items():
            hook.start(view, saved and saved["hooks"].get(name))
            hook.plan(view)
            if saved and name in saved["due"]:
                hook.make_due(view)
        self._find_next()

    def run_first(self) -> None:
        """Runs the hooks that are due before a new run's first step."""
        if self._due_step <= self._counters.steps:
            self.run_due()

    def run_due(self) -> None:
        if self._counters.steps < self.next_step and perf_counter() < self._next_time:
            return
        is_early = self._counters.steps < self._due_step and perf_counter() < self._next_time
        if is_early and self._counters.episodes == self._episodes:
            self.next_step = self._counters.steps + 1
            return
        view, is_checked = self._view, False
        for hook in view.hooks.values():
            due = hook.next_due(view)
            if self._counters.steps >= due.step or perf_counter() >= due.time:
                if not is_checked and (not view.agent.background or hook.uses_learner(view)):
                    view.clock.timed("learn", view.agent.wait_for_learner)()
                    view.agent.learner.check_finite()
                    is_checked = True
                hook.run(view)
                hook.plan(view)
        self._find_next()

    def finish(self) -> None:
        self._view.agent.learner.check_finite()
        for hook in self._view.hooks.values():
            hook.finish(self._view)

    def _find_next(self) -> None:
        dues = [hook.next_due(self._view) for hook in self._view.hooks.values()]
        self._due_step, self._episodes = min(due.step for due in dues), self._counters.episodes
        # `on_episode` comes at the very step of an episode's end, so then each rollout is one time step long.
        is_stepwise = "on_episode" in self._view.callback_methods
        self.next_step = max(0 if is_stepwise else self._due_step, self._counters.steps + 1)
        self._next_time = min(-math.inf if due.step <= self._counters.steps else due.time for due in dues)
