"""What happens between cycles, each when it falls due: evaluation, a row of metrics, a checkpoint, progress."""

import math
from time import perf_counter

from rlrun.config.schema import seconds, value_at
from rlrun.errors import RunError
from rlrun.policy.weights import save_weights, snapshot
from rlrun.records import Listener, Progress, StateDict
from rlrun.store.checkpoints import save_checkpoint
from rlrun.store.logger import RunLogger
from rlrun.store.run_folder import RunFolder
from rlrun.store.tensorboard import TensorBoardWriter
from rlrun.training.clock import Clock
from rlrun.training.limits import NEVER, Limits
from rlrun.training.metrics import Metrics
from rlrun.training.parts import Parts
from rlrun.training.selection import Selection

PROGRESS_SECONDS = 0.25
MAX_SAVING_SHARE = 0.05


class Chores:
    def __init__(
        self,
        parts: Parts,
        selection: Selection,
        limits: Limits,
        folder: RunFolder,
        board: TensorBoardWriter | None,
        listener: Listener,
    ) -> None:
        self._parts, self._selection, self._limits = parts, selection, limits
        self._folder, self._listener = folder, listener
        self.clock, self.logs = Clock(), RunLogger(folder.path)
        self._metrics = Metrics(parts, self.logs, board)
        self.validation: dict[str, float] = {}
        self._judged_at: int | None = None
        every = parts.config.checkpoint.every
        self._save_every = math.inf if every is None else seconds(every)

    def start(self, saved: StateDict | None) -> None:
        """From the start, or from a checkpoint. Either way the folder is then as of this step."""
        if saved is None:
            self.logs.restore({})
            self.save()
            self.clock = Clock()  # that checkpoint is part of start-up
        else:
            self._selection.restore(saved["selection"], self._parts.episodes.stage)
            self._metrics.restore(saved["metrics"])
            self._save_weights()
            self.clock.restore(saved["clock"])
        self._note_eval_return()
        self._limits.start()
        self._save_at, self._report_at = perf_counter() + self._save_every, 0.0
        self._plan()

    def do_those_due(self) -> None:
        step = self._parts.episodes.steps
        self._parts.learner.check_finite()
        if step >= self.due_at_step:
            judged = self._evaluate() if step >= self._evaluate_at else {}
            # The run's last row is left to `finish`, which has the closing evaluation for it.
            if judged or not self._limits.reached(perf_counter()):
                self._metrics.write_row(self.clock.seconds, judged)
        if perf_counter() >= self._save_at and not self._limits.reached(perf_counter()):
            self.save()
        if perf_counter() >= self._report_at:
            self._report()
        self._plan()

    def finish(self) -> None:
        self._parts.learner.check_finite()
        is_judged = self._parts.episodes.steps in (self._selection.last_step, self._judged_at)
        judged = {} if is_judged or self._limits.stop.is_made() else self._evaluate()
        self._metrics.write_row(self.clock.seconds, judged)
        self.save()
        if self._judged_at != self._parts.episodes.steps:
            self.validation = self._parts.validate()
        self._report()

    def save(self) -> None:
        parts, started = self._parts, perf_counter()
        parts.learner.check_finite()
        with self.clock.timing("checkpoint"):
            state = {
                "selection": self._selection.state(),
                "metrics": self._metrics.state(),
                "clock": self.clock.state(),
            }
            save_checkpoint(self._folder.checkpoints, parts.episodes.steps, {"parts": parts.state(), **state})
            self._save_weights()
        now = perf_counter()
        self._save_at = now + max(self._save_every, (now - started) / MAX_SAVING_SHARE)

    def _save_weights(self) -> None:
        last, now = snapshot(self._parts.learner.network), {"stage": self._parts.episodes.stage}
        save_weights(self._folder.weights(last=True), last | now)
        save_weights(self._folder.weights(last=False), (self._selection.best or last) | now)

    def _evaluate(self) -> dict[str, float]:
        episodes = self._parts.episodes
        with self.clock.timing("eval"):
            try:
                value = self._selection.evaluate(episodes.steps, episodes.stage, self._limits.stop.is_made)
            except RunError:
                self.save()
                raise
            self.validation, self._judged_at = self._parts.validate(), episodes.steps
        self._note_eval_return()
        return self.validation if value is None else {"eval_return": value, **self.validation}

    def _note_eval_return(self) -> None:
        if self._selection.last_return is not None:
            self._limits.eval_return = self._selection.last_return

    def _plan(self) -> None:
        config, step = self._parts.config, self._parts.episodes.steps
        every = config.eval.every if config.eval.episodes else None
        self._evaluate_at = _next_multiple(step, every) if every else NEVER
        self.due_at_step = min(self._evaluate_at, _next_multiple(step, config.log.every))
        self.due_at_time = min(self._save_at, self._report_at)

    def _report(self) -> None:
        now, episodes = perf_counter(), self._parts.episodes
        self._report_at, config = now + PROGRESS_SECONDS, self._parts.config
        fraction, seconds_left = self._limits.outlook(now)
        self._listener(
            Progress(
                steps=episodes.steps,
                episodes=episodes.count,
                fraction=fraction,
                seconds_left=seconds_left,
                steps_per_second=episodes.steps / self.clock.seconds,
                epsilon=None if config.data else value_at(config.algorithm.epsilon, episodes.steps),
                loss=self._metrics.latest.get("loss"),
                eval_return=self._selection.last_return,
                returns=self._metrics.returns,
                validation=self.validation,
            )
        )


def _next_multiple(step: int, every: int) -> int:
    return (step // every + 1) * every
