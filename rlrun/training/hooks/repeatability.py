"""Keeps a run in the user's own environment repeatable, and finds out where it is not."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec

from rlrun.envs.probes.recording import Recording
from rlrun.envs.registry import open_vector_env
from rlrun.envs.task import Task
from rlrun.errors import GameLeft, RunError
from rlrun.records import Notice
from rlrun.records.state import RepeatabilityState
from rlrun.store.run_folder import RunFolder
from rlrun.system.stopping import Stopped
from rlrun.training.hooks.base import Hook, RunContext
from rlrun.training.sources.env import EnvSource

RECORDED_STEPS, WATCHED_STEPS = 50, 2000
_ASK_EVERY = 10_000  # A checkpoint asks the copies too, unless their worker has failed.
_NOT_EXACT = "a resume of this run is not exact: "
_GENERATORS = "`random`, `np.random` or torch"
_DREW_LATE = f"the environment began to draw from {_GENERATORS} only after its first steps; use self.np_random"
_SHAPING_DREW = f"a shaping function draws from {_GENERATORS}"
_IGNORES_SEED = (
    "the same seed and actions gave another episode, so the environment ignores its seed or remembers earlier ones"
)
_COPIES_DIFFER = "the copy for evaluation plays another episode than the training copy, from the same seed and actions"


@dataclass
class RepeatabilityHook(Hook):
    """Records lane 0's first steps and plays them again at the end, which shows whether a resume can rebuild episodes.

    Each copy starts with global generators and a working directory of its own. That costs time at each step, so it
    ends after `WATCHED_STEPS` unless a copy has used them. `eval_task` has evaluation's copy of the same environment.
    """

    context: RunContext
    source: EnvSource
    eval_task: Task | None

    def __post_init__(self) -> None:
        self._copies = self.source.task.copies
        self._recording: Recording | None = None
        self._recorded_until: int | None = None  # the last recorded step, while the recording goes on
        watched = max(WATCHED_STEPS, RECORDED_STEPS * self.source.envs.count)
        self._watch_until = 0 if self.source.task.is_stock else watched
        self._is_watching = True
        self._isolates = False

    def start(self, folder: RunFolder, state: RepeatabilityState | None) -> None:
        if state:
            self._watch_until = state["watch_until"]
            self._isolates = state["isolates"]
            self._recording = msgspec.json.decode(state["recording"], type=Recording) if state["recording"] else None
            self._recorded_until = self.context.steps if state["recorded_until"] == self.context.steps else None
        else:
            self._watch_until += self.context.steps
        self._watch()

    def run(self) -> None:
        if self._recording and self._recorded_until == self.context.steps - self.source.envs.count:
            self._recording.add(self.source.envs.rollout)
            self._recorded_until = self.context.steps if len(self._recording.actions) < RECORDED_STEPS else None
        self._watch()

    def state_dict(self) -> RepeatabilityState:
        self._ask_copies()
        return {
            "recording": msgspec.json.encode(self._recording).decode() if self._recording else None,
            "recorded_until": self._recorded_until,
            "watch_until": self._watch_until,
            "isolates": self._isolates,
        }

    def play_again(self) -> None:
        """Replays the recording. Call it after the last checkpoint, since it leaves lane 0 in another episode."""
        stop = self.context.limits.stop
        if stop.was_repeated() or self.source.has_taken_calls:  # The environment may hang, or has been changed.
            return
        if self.context.limits.is_overdue():
            return
        with suppress(Stopped, GameLeft):
            stop.can_interrupt = lambda: True
            for task, problem in ((self.source.task, _IGNORES_SEED), (self.eval_task, _COPIES_DIFFER)):
                if self.source.is_exact and task and not self._repeats_in(task, self.context.config.seed):
                    self._give_up_exactness(problem)
        stop.can_interrupt = lambda: False

    def _watch(self) -> None:
        source = self.source
        needs_recording = source.is_exact and not (source.task.is_stock or self._recording)
        if needs_recording and source.open_episodes.is_between_episodes:
            self._recording = Recording.begin(source.open_episodes.stage, source.envs.rollout)
            self._recorded_until = self.context.steps
        if not self._is_watching:
            self._ask_copies()
        elif self.context.steps >= self._watch_until:
            # A run that resumes past this step uses the saved answer.
            if self.context.steps < self._watch_until + source.envs.count:
                self._ask_copies()
            self._is_watching = False
            if not self._isolates:
                self._copies.stop_isolating()
        is_recording = needs_recording or self._recorded_until is not None
        self.timer.steps = 1 if is_recording else self._watch_until if self._is_watching else _ASK_EVERY

    def _ask_copies(self) -> None:
        if self.source.is_exact and self.source.adder.shaping_has_drawn:
            self._give_up_exactness(_SHAPING_DREW)
        if self.source.task.is_stock:
            return
        with suppress(RunError):  # A worker has failed, so the last answer stands.
            if self._is_watching:
                self._isolates = self._isolates or self._copies.needs_isolating()
            elif self.source.is_exact and self._copies.has_drawn_unisolated():
                self._give_up_exactness(_DREW_LATE)

    def _repeats_in(self, task: Task, seed: int) -> bool:
        try:
            return not self._recording or self._recording.repeats_in(
                open_vector_env(task.first_lane(), 1, seed, "train")
            )
        except GameLeft:
            raise
        except RunError:  # These steps did not raise the first time, so the episode differs.
            return False

    def _give_up_exactness(self, problem: str) -> None:
        self.source.is_exact = False
        self.context.listener(Notice(_NOT_EXACT + problem))
