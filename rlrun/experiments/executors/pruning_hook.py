"""Prunes a trial in its own process, so that it ends at the very evaluation that fell short."""

from collections.abc import Callable
from dataclasses import dataclass

from rlrun.experiments.executors.jobs import Evaluated
from rlrun.experiments.pruning import Cutoffs, falls_short
from rlrun.experiments.results import evaluations_in
from rlrun.training.hooks.base import NOW, Due, Hook
from rlrun.training.trainer import Trainer


@dataclass
class PruningHook(Hook):
    cutoffs: Cutoffs
    send: Callable[[Evaluated], None]
    trainer: Trainer

    def __post_init__(self) -> None:
        self._config = config = self.trainer.agent.config
        self._learning_starts = 0 if config.is_offline else config.learning_starts

    def next_due(self) -> Due:
        return NOW if f"eval_{self._config.metric}" in self.trainer.log.recorded else Due()

    def run(self) -> None:
        agent, log, limits = self.trainer.agent, self.trainer.log, self.trainer.limits
        newest = {"step": agent.counters.steps, "updates": agent.learner.updates} | log.recorded
        curve = evaluations_in([*log.rows, newest], self._config.metric)
        if not limits.reached() and falls_short(curve, self.cutoffs, self._config.train.steps, self._learning_starts):
            limits.stop_for("pruned")
        self.send(Evaluated(curve))
