"""Saves a checkpoint, and with it the best and the last weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import msgspec

from rlrun.config.schema import seconds
from rlrun.evaluation.selection.best import BestAndLast
from rlrun.policy.weights import save_weights, snapshot
from rlrun.records import StateDict
from rlrun.records.state import Checkpoint
from rlrun.store.checkpoints import save_checkpoint
from rlrun.store.run_folder import RunFolder
from rlrun.training.hooks.base import Hook, RunContext, Timer
from rlrun.training.warm_start import Record

MAX_SAVING_SHARE = 0.05


@dataclass
class CheckpointHook(Hook):
    """`state_of` gives a checkpoint's contents. `record_of(last)` describes the last weights, or the best."""

    context: RunContext
    best: BestAndLast
    state_of: Callable[[], Checkpoint]
    record_of: Callable[[bool], Record]

    def __post_init__(self) -> None:
        every = self.context.config.checkpoint.every
        self._interval = math.inf if every is None else seconds(every)
        self.timer = Timer(seconds=self._interval)

    def start(self, folder: RunFolder, state: StateDict | None) -> None:
        self._folder = folder

    def run(self) -> None:
        """At a limit this saves nothing, since the trainer saves after the closing evaluation."""
        if not self.context.limits.reached():
            started = perf_counter()
            self.save()
            self.timer.seconds = max(self._interval, (perf_counter() - started) / MAX_SAVING_SHARE)

    def save_at_start(self) -> None:
        """Gives a new run its first checkpoint. For a resumed run, it brings the weights files to the checkpoint."""
        if self.context.steps:
            self._save_weights()
        else:
            self.save()

    def save(self) -> None:
        with self.context.clock.timing("checkpoint"):
            self.context.agent.learner.check_finite()
            save_checkpoint(self._folder.checkpoints, self.context.steps, self.state_of())
            self._save_weights()

    def _save_weights(self) -> None:
        agent = self.context.agent
        last = snapshot(agent.learner.network)
        # The best weights get the current description too: a resume may have renamed the user's torso.
        shared = {"stage": agent.source.stage, "calls": agent.source.calls, "network": last["network"]}
        for is_last, weights in ((True, last), (False, self.best.weights or last)):
            record = msgspec.to_builtins(self.record_of(is_last))
            save_weights(self._folder.weights(is_last), weights | shared | {"record": record})
