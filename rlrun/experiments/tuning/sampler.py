"""Asks Optuna's TPE sampler for the next trial's settings."""

from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState, create_trial

from rlrun.experiments.settings import value_in
from rlrun.experiments.tuning.search import Axis, Choices, is_ordered
from rlrun.experiments.tuning.study import Study
from rlrun.seeds import derive_key

RANDOM_TRIALS = 8


def propose(study: Study) -> dict[str, Any]:
    """Returns the next trial's overrides. They depend on the study alone, so a resume needs no sampler's state.

    The first trial takes the starting config's values where they lie in the search, and else the middle.
    TPE gets the trials' ranks as their values, so that pruned and failed trials count as bad ones.
    """
    distributions = {key: _distribution(axis) for key, axis in study.search.items()}
    seed = derive_key(study.config["seed"], "tune", len(study.trials)) >> 32
    ranks = {trial.number: rank for trial, rank in zip(study.ranked(), study.ranks(), strict=True)}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed, multivariate=True)
        known = optuna.create_study(sampler=sampler, direction="minimize")
        for trial in study.trials:  # Running trials count too, so that parallel trials get other settings.
            rank = ranks.get(trial.number)
            state = TrialState.RUNNING if rank is None else TrialState.COMPLETE
            position = {key: axis.share_of(trial.overrides[key]) for key, axis in study.search.items()}
            known.add_trial(create_trial(state=state, value=rank, params=position, distributions=distributions))
        shares = known.ask(distributions).params
    finally:
        optuna.logging.set_verbosity(verbosity)
    proposal = {key: axis.at(shares[key]) for key, axis in study.search.items()}
    if not study.trials:
        for key, axis in study.search.items():
            proposal[key] = value if (value := value_in(study.config, key)) in axis else axis.at(0.5)
    return proposal


def _distribution(axis: Axis) -> BaseDistribution:
    if isinstance(axis, Choices) and not is_ordered(axis):
        return CategoricalDistribution([axis.share_of(value) for value in axis.values])
    return FloatDistribution(0, 1)
