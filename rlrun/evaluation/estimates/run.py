"""One `eval --data` command: estimate what saved weights would earn, and say how far the logs can tell."""

from pathlib import Path
from statistics import fmean

from rlrun.config.schema import Config, DataConfig
from rlrun.data.read import read_dataset
from rlrun.errors import UserError
from rlrun.evaluation.estimates.choices import chosen_positions, require_estimable, require_fitting
from rlrun.evaluation.estimates.coverage import Clone
from rlrun.evaluation.estimates.fitted_q import FOLDS, FittedQ, jackknife_interval
from rlrun.evaluation.estimates.fitting import Fitting
from rlrun.kernels.compiled import announcing_compilation
from rlrun.learners.devices import using_threads
from rlrun.policy.weights import load_network
from rlrun.records import EstimateResult, Listener, Notice

LEAST_COVERAGE = 0.9


def run_estimate(config: Config, weights: Path, data: DataConfig, seed: int, listener: Listener) -> EstimateResult:
    if config.device.startswith("cuda"):
        listener(Notice("device: an estimate runs on the CPU, because the networks that it fits are small"))
    require_estimable(policy := load_network(weights, config.network))
    require_fitting(policy, dataset := read_dataset(data, listener))
    with using_threads(config.threads), announcing_compilation(listener):
        fitted_q = FittedQ(dataset, config.algorithm.gamma, fitting := Fitting(seed))
        if (folds := min(FOLDS, int(fitted_q.episode[-1]) + 1)) < 2:
            raise UserError("--data: an estimate with a noise range needs at least two episodes")
        estimates = fitted_q.fits(chosen_positions(policy, dataset, fitted_q.rows), folds)
        clone = Clone(dataset, fitting)
        coverage = clone.coverage(chosen_positions(policy, dataset, clone.rows))
    if coverage < LEAST_COVERAGE:
        problem = (
            f"in {1 - coverage:.0%} of the logged states, the policy picks an action that the logs seldom show there"
        )
        remedy = "the estimate may be far outside its noise range; log a player who explores more, or this policy"
        listener(Notice(f"{problem}, so {remedy}", is_warning=True))
    return EstimateResult(
        run=str(weights.parent),
        weights=str(weights),
        estimated_return=fmean(estimates),
        ci=jackknife_interval(estimates),
        logged_return=float(fitted_q.logged_returns.mean()),
        coverage=coverage,
        gamma=config.algorithm.gamma,
        episodes=len(fitted_q.logged_returns),
    )
