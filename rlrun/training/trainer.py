"""Trains an agent, with evaluation, logging, checkpoints and any further hooks around the loop."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from time import perf_counter
from typing import Any

from rlrun.config.changes import fixed_settings
from rlrun.errors import GameLeft, RunError, UserCodeError
from rlrun.evaluation.selection.best import BestAndLast
from rlrun.records import Listener, Notice
from rlrun.records.state import Checkpoint
from rlrun.store.run_folder import RunFolder
from rlrun.system.stopping import Stopped, StopRequest
from rlrun.training.agent import Agent
from rlrun.training.clock import Clock
from rlrun.training.compiled_loop import compiled_loop
from rlrun.training.hooks.base import Hook, RunContext
from rlrun.training.hooks.build import build_evaluation, eval_copy_for
from rlrun.training.hooks.callbacks import CallbackHook
from rlrun.training.hooks.checkpoint import CheckpointHook
from rlrun.training.hooks.diagnosis import DiagnosisHook
from rlrun.training.hooks.evaluation import KeepBestHook, StopCheckHook
from rlrun.training.hooks.metrics import MetricsHook
from rlrun.training.hooks.offline import EstimateHook, ValidationHook
from rlrun.training.hooks.past_weights import PastWeightsHook
from rlrun.training.hooks.progress import ProgressHook, ScheduleClockHook
from rlrun.training.hooks.repeatability import RepeatabilityHook
from rlrun.training.hooks.runner import Hooks
from rlrun.training.hooks.warm_start import WarmStartHook, logged_record, played_record
from rlrun.training.hooks.warnings import WarningHook, code_range_warning, team_reward_warning
from rlrun.training.limits import Limits
from rlrun.training.loop import run_loop

_CUT = "the game did not repeat some open episodes from their seeds and actions, so those are cut as truncated"

MakeHooks = Mapping[str, Callable[["Trainer"], Hook]]
"""Further hooks, by their names in a checkpoint. Each is made from the trainer."""


class Trainer:
    """Gives each hook the members that it needs. Building one checks the settings, and writes no file."""

    def __init__(
        self,
        agent: Agent,
        closers: ExitStack,
        listener: Listener,
        callbacks: Sequence[Any] = (),
        hooks: MakeHooks | None = None,
    ) -> None:
        config = agent.config
        played, logged = agent.env_source, agent.dataset_source
        self.agent = agent
        self._compiled = compiled_loop(agent)
        self.limits = Limits(config.train, agent.counters)
        self.clock = Clock(agent.seconds)
        self.best = best = BestAndLast()
        self.context = context = RunContext(agent, self.limits, self.clock, listener)

        self.callbacks = CallbackHook(context, callbacks)
        self.log = log = MetricsHook(context, self.callbacks, closers)
        self.eval_copy = eval_copy_for(context, self.callbacks, closers)
        self.evaluation = evaluation = build_evaluation(context, self.eval_copy, best, log, self.callbacks, closers)
        judge = evaluation.judge if evaluation else None
        record_of = partial(played_record, agent, best) if played else partial(logged_record, agent)
        self.checkpoints = CheckpointHook(context, best, self.state_dict, record_of)

        self.repeatability = RepeatabilityHook(context, played, self.eval_copy.second_copy) if played else None
        self.validation = ValidationHook(context, logged, log) if logged else None
        has_codes = any(team.source.spec.observation.has_codes for team in agent.teams)
        can_estimate = config.is_estimated and config.eval.episodes and config.eval.extra_share
        self.estimate = EstimateHook(context, logged.dataset, best, log) if logged and can_estimate else None
        self.diagnosis = DiagnosisHook(context, best, log, evaluation)
        self.progress = ProgressHook(context, best, log, self.validation, "return" if played else "eval_return")

        team_reward = None
        if played and played.reward_copies.is_possible:
            team_reward = WarningHook(
                context, 2000, partial(team_reward_warning, played.reward_copies), uses_learner=False
            )

        # Hooks that are due together run in this order, so all metrics are recorded before their row is written.
        ordered: dict[str, Hook | None] = dict(
            schedule_clock=ScheduleClockHook(context) if agent.follows_time else None,
            repeatability=self.repeatability,
            team_reward=team_reward,
            codes=WarningHook(context, 20_000, partial(code_range_warning, agent)) if has_codes else None,
            evaluation=evaluation or KeepBestHook(best),
            warm_start=WarmStartHook(context, best) if played and config.train.init_from else None,
            past_weights=PastWeightsHook(context, agent.past_network, judge) if agent.past_network else None,
            validation=self.validation,
            estimate=self.estimate,
            **{name: make(self) for name, make in (hooks or {}).items()},
            metrics=log,
            callbacks=self.callbacks,
            stop_check=StopCheckHook(evaluation) if evaluation and self.callbacks.names else None,
            diagnosis=self.diagnosis,
            checkpoint=self.checkpoints,
            progress=self.progress,
        )
        self._hooks = Hooks(context, {name: hook for name, hook in ordered.items() if hook})

    def state_dict(self) -> Checkpoint:
        """Gives all that a checkpoint holds."""
        hooks = self._hooks.state_dict()
        settings = fixed_settings(self.agent.config)
        return {"agent": self.agent.state_dict(), **hooks, "clock": self.clock.state_dict(), "settings": settings}

    def train(self, folder: RunFolder, saved: Checkpoint | None, stop: StopRequest, began: float) -> str:
        """Trains in `folder`, and saves a checkpoint however the loop ends. Gives what stopped it.

        Args:
            saved: the checkpoint that the agent has loaded, if any.
            began: when the command began, by `time.perf_counter`.
        """
        self.limits.stop = stop
        self._hooks.start(folder, saved)
        self.checkpoints.save_at_start()
        self.clock.start(saved["clock"] if saved else None)
        self.limits.start(began)
        try:
            stopped = self._run_to_the_end()
        except BaseException as error:
            if not (isinstance(error, Stopped) and self.agent.is_whole):
                error.add_note(self._save_after_failure(folder))
                if isinstance(error, SystemExit):
                    raise _as_failure(error) from error
                raise
        is_stopped_early = stop.is_made()
        self._save_whole_steps()
        if is_stopped_early:
            self._hooks.finish()  # This row of metrics comes after the checkpoint, so a resume drops it.
        return "signal" if stop.is_made() else stopped

    def _run_to_the_end(self) -> str:
        """Runs the loop and the closing work. If a live game leaves, it saves, and goes on once the game is back."""
        stop = self.limits.stop
        left: GameLeft | None = None
        while True:
            try:
                if left:
                    self._outlast(left)
                stop.can_interrupt = lambda: self.agent.is_whole
                stopped = run_loop(self.agent, self.limits, self._hooks, self._compiled)
                self.context.wait_for_learner()
                if not stop.is_made():
                    self._hooks.finish()
                return stopped
            except GameLeft as error:
                left = error

    def _outlast(self, left: GameLeft) -> None:
        """Saves, waits for the game, and rebuilds the open episodes in it. The wait is no part of the run's time."""
        self._save_whole_steps()
        self.context.listener(Notice(f"{left}; step {self.agent.counters.steps:,} is saved"))
        started = perf_counter()
        try:
            left.wait()
        finally:
            self.clock.leave_out(waited := perf_counter() - started)
            self.limits.postpone(waited)
        if (source := self.agent.env_source) and not source.restore_lanes(source.envs.count):
            self.context.warn(_CUT)

    def _save_whole_steps(self) -> None:
        stop = self.limits.stop
        stop.is_saving = True
        stop.can_interrupt = lambda: False
        self.agent.complete_cycle()
        self.checkpoints.save()
        stop.is_saving = False

    def _save_after_failure(self, folder: RunFolder) -> str:
        """Saves if that is possible, and gives a note that says what was kept."""
        if self.agent.is_whole:
            with suppress(RunError):  # The weights have diverged, or the disk is full.
                self._save_whole_steps()
                return f"step {self.agent.counters.steps:,} is saved; to go on: rlrun resume {folder.as_given}"
        return f"the last checkpoint in {folder.as_given} is kept"


def _as_failure(error: SystemExit) -> UserCodeError:
    """Turns `sys.exit()` in the user's code into an error, so that an unfinished run never exits with status 0."""
    failure = UserCodeError(f"sys.exit({'' if error.code is None else repr(error.code)}) was called during training")
    failure.__notes__ = error.__notes__
    return failure
