"""Chooses the best weights of a run that nothing can play, by estimates from its logged episodes."""

from time import perf_counter

from rlrun.config.schema import Config
from rlrun.data.dataset import Dataset
from rlrun.evaluation.best import Candidate
from rlrun.evaluation.estimates.fitted_q import FittedQ
from rlrun.evaluation.estimates.fitting import Fitting
from rlrun.policy.weights import snapshot
from rlrun.records import StateDict
from rlrun.training.hooks.base import Due, Hook, RunView
from rlrun.training.hooks.intervals import eval_interval

COST = 500  # An estimate takes about as long as this many of a run's updates.
CLEAR_LEAD = 0.1  # as a share of the logged returns' deviation


class EstimateHook(Hook):
    """Estimates are noisy, so the newest weights are the best unless earlier ones have a clear lead.

    The estimate at a run's end changes no state, so a run that goes on chooses as an unbroken one would.
    """

    def __init__(self, config: Config, dataset: Dataset) -> None:
        self._config, self._dataset, affordable = config, dataset, round(COST / config.eval.extra_share)
        every = eval_interval(config)
        self.first_interval = max(self.first_interval, affordable)
        self.every_steps = every if every == "auto" or not every else every * -(-affordable // every)
        self._kept: dict[str, Candidate] = {}  # the leader and the newest
        self._seconds = 0.0  # of the last estimate

    def start(self, view: RunView, state: StateDict | None) -> None:
        fitting = Fitting(self._config.seed, view.limits.stop.is_made)
        self._fitted_q = FittedQ(self._dataset, self._config.algorithm.gamma, fitting)
        self._kept = {name: Candidate(**one) for name, one in (state or {}).items()}
        if self._kept:
            self._choose(view, self._kept["newest"])
        view.limits.keep_seconds(
            "estimate", lambda: self._seconds or COST * view.clock.spent["learn"] / max(view.steps, 1)
        )

    def plan(self, view: RunView) -> None:
        """Inherited weights are estimated before any update, so that they can stay the best."""
        super().plan(view)
        if self._config.train.init_from and not view.steps and not self._kept:
            self._due = Due(0)

    def run(self, view: RunView) -> None:
        view.clock.timed("eval", self._keep_newest)(view)

    def finish(self, view: RunView) -> None:
        if not view.limits.stop.is_made() and not (self._kept and self._kept["newest"].step == view.steps):
            view.clock.timed("eval", self._close)(view)

    def state_dict(self, view: RunView) -> StateDict:
        return {name: vars(one) for name, one in self._kept.items()}

    def _keep_newest(self, view: RunView) -> None:
        newest = self._estimate(view)
        leader = max(newest, self._kept.get("leader", newest), key=lambda one: one.value or 0)
        self._kept = {"leader": leader, "newest": newest}
        self._choose(view, newest)

    def _close(self, view: RunView) -> None:
        self._choose(view, self._estimate(view))

    def _estimate(self, view: RunView) -> Candidate:
        network = view.agent.learner.network
        began = perf_counter()
        view.new_metrics["eval_estimated_return"] = value = self._fitted_q.estimate(network)
        self._seconds = perf_counter() - began
        return Candidate(view.steps, snapshot(network), value, None)

    def _choose(self, view: RunView, newest: Candidate) -> None:
        leader = self._kept.get("leader", newest)
        lead = (leader.value or 0) - (newest.value or 0)
        view.best.choose(leader if lead > CLEAR_LEAD * self._fitted_q.logged_returns.std() else newest)
