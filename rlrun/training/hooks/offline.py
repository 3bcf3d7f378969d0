"""Judges the weights of an offline run by its logged episodes."""

from dataclasses import dataclass
from time import perf_counter

from rlrun.data.dataset import Dataset
from rlrun.evaluation.estimates.fitted_q import FittedQ
from rlrun.evaluation.estimates.fitting import Fitting
from rlrun.evaluation.selection.best import BestAndLast, ScoredWeights
from rlrun.evaluation.validation import Validation
from rlrun.policy.weights import snapshot
from rlrun.records import StateDict
from rlrun.store.run_folder import RunFolder
from rlrun.training.hooks.base import NOW, Due, Hook, RunContext, Timer
from rlrun.training.hooks.intervals import SHORTEST_EVAL_INTERVAL, eval_interval
from rlrun.training.hooks.metrics import MetricsHook
from rlrun.training.sources.dataset import DatasetSource

ESTIMATE_COST = 500  # An estimate takes about as long as this many of a run's updates.
CLEAR_LEAD = 0.1  # as a share of the standard deviation of the logged returns


class ValidationHook(Hook):
    """Logs the TD error, the agreement and the start value. They have no part in choosing the best weights."""

    def __init__(self, context: RunContext, source: DatasetSource, log: MetricsHook) -> None:
        config = context.config
        self.timer = Timer(eval_interval(config) if config.eval.episodes else None)
        self._context = context
        self._log = log
        self._validation = Validation(config, source.replay, source.returns, context.agent.learner)
        self._measured_at = -1
        self.latest: dict[str, float] = {}

    def run(self) -> None:
        with self._context.clock.timing("eval"):
            self.latest = self._validation.measure()
        self._measured_at = self._context.steps
        self._log.record(self.latest)

    def finish(self) -> None:
        if self._measured_at != self._context.steps:
            self.run()


@dataclass
class EstimateHook(Hook):
    """Chooses the best weights by fitted Q evaluation, where nothing can play them.

    Estimates are noisy, so the newest weights are the best unless earlier ones have a clear lead. The estimate at a
    run's end is not saved, so a resumed run chooses as an unbroken one does.
    """

    context: RunContext
    dataset: Dataset
    best: BestAndLast
    log: MetricsHook

    def __post_init__(self) -> None:
        affordable = round(ESTIMATE_COST / self.context.config.eval.extra_share)  # the shortest interval
        every = eval_interval(self.context.config)
        if every and every != "auto":
            every *= -(-affordable // every)
        self.timer = Timer(every, first=max(SHORTEST_EVAL_INTERVAL, affordable))
        self._kept: dict[str, ScoredWeights] = {}  # the leader and the newest
        self._last_seconds = 0.0
        self.context.limits.reserve_seconds(self._closing_seconds)

    def start(self, folder: RunFolder, state: StateDict | None) -> None:
        config = self.context.config
        fitting = Fitting(config.seed, self.context.limits.stop.is_made)
        self._fitted_q = FittedQ(self.dataset, config.algorithm.gamma, fitting)
        self._kept = {name: ScoredWeights(**one) for name, one in (state or {}).items()}
        if self._kept:
            self._choose(self._kept["newest"])

    def next_due(self) -> Due:
        """Inherited weights are estimated before any update, so that they can stay the best."""
        is_first = self.context.config.train.init_from and not self.context.steps and not self._kept
        return NOW if is_first else self.timer.due

    def run(self) -> None:
        newest = self._estimate()
        leader = max(newest, self._kept.get("leader", newest), key=lambda one: one.value or 0)
        self._kept = {"leader": leader, "newest": newest}
        self._choose(newest)

    def finish(self) -> None:
        is_estimated = self._kept and self._kept["newest"].step == self.context.steps
        if not (is_estimated or self.context.limits.stop.is_made()):
            self._choose(self._estimate())

    def state_dict(self) -> StateDict:
        return {name: vars(one) for name, one in self._kept.items()}

    def _estimate(self) -> ScoredWeights:
        network = self.context.agent.learner.network
        started = perf_counter()
        with self.context.clock.timing("eval"):
            value = self._fitted_q.estimate(network)
        self._last_seconds = perf_counter() - started
        self.log.record({"eval_estimated_return": value})
        return ScoredWeights(self.context.steps, snapshot(network), value, None)

    def _choose(self, newest: ScoredWeights) -> None:
        leader = self._kept.get("leader", newest)
        lead = (leader.value or 0) - (newest.value or 0)
        self.best.set_best(leader if lead > CLEAR_LEAD * self._fitted_q.logged_returns.std() else newest)

    def _closing_seconds(self) -> float:
        return self._last_seconds or ESTIMATE_COST * self.context.clock.spent["learn"] / max(self.context.steps, 1)
