"""Prunes a trial in its own process, so that it ends at the very evaluation that fell short."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rlrun.experiments.executors.jobs import Evaluated
from rlrun.experiments.pruning import Cutoffs, falls_short
from rlrun.experiments.results import evaluations_in
from rlrun.training.hooks.base import Due, Hook, RunView
from rlrun.training.hooks.build import EXTRA_HOOKS


class PruningHook(Hook):
    def __init__(self, cutoffs: Cutoffs, send: Callable[[Evaluated], None]) -> None:
        self._cutoffs, self._send = cutoffs, send

    def next_due(self, view: RunView) -> Due:
        return Due(view.steps) if f"eval_{view.agent.config.metric}" in view.new_metrics else Due()

    def run(self, view: RunView) -> None:
        config = view.agent.config
        newest = {"step": view.steps, "updates": view.agent.learner.updates} | view.new_metrics
        curve = evaluations_in([*view.rows, newest], config.metric)
        learning_starts = 0 if config.is_offline else config.algorithm.learning_starts
        if not view.limits.reached() and falls_short(curve, self._cutoffs, config.train.steps, learning_starts):
            view.limits.stop_for("pruned")
        self._send(Evaluated(curve))


@contextmanager
def pruning(cutoffs: Cutoffs | None, send: Callable[[Evaluated], None]) -> Iterator[None]:
    """Gives the hook to the runs that the block trains, if there are cutoffs."""
    EXTRA_HOOKS["pruning"] = lambda _: None if cutoffs is None else PruningHook(cutoffs, send)
    try:
        yield
    finally:
        del EXTRA_HOOKS["pruning"]
