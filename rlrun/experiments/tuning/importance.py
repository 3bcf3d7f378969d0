"""Estimates how much each searched setting mattered."""

import numpy as np

from rlrun.experiments.tuning.search import is_ordered
from rlrun.experiments.tuning.study import Study

FEWEST_TRIALS = 8


def importance(study: Study) -> dict[str, float]:
    """Gives the share of the variance in the trials' ranks that each setting explains alone, the largest first.

    It is the adjusted R² of a parabola over a setting's range, or of a mean for each of its categories. Optuna's
    PED-ANOVA is not used: it looks at the best tenth of the trials, which in a study of 30 is mostly noise.
    """
    trials = study.ranked()
    ranks = np.array(study.ranks())
    if len(trials) < FEWEST_TRIALS or not ranks.var():
        return {}
    explained = {}
    for key, axis in study.search.items():
        shares = np.array([axis.share_of(trial.overrides[key]) for trial in trials])
        columns = np.vander(shares, 3) if is_ordered(axis) else (shares[:, None] == np.unique(shares)).astype(float)
        fit, _, parameters, _ = np.linalg.lstsq(columns, ranks)
        freedom = len(ranks) - parameters
        unexplained = np.square(ranks - columns @ fit).sum() / freedom / ranks.var(ddof=1) if freedom else 1
        explained[key] = round(max(0.0, float(1 - unexplained)), 3)
    return dict(sorted(explained.items(), key=lambda item: -item[1]))
