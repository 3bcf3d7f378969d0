"""Measures what random play earns, for the diagnosis to compare a run with."""

import math
from typing import NamedTuple

from rlrun.evaluation.selection.best import ScoredWeights, mean_and_error
from rlrun.evaluation.selection.judge import Judge

FEWEST_EPISODES, MOST_EPISODES = 4, 200
BUDGET_SHARE = 0.25  # The rest is left for choosing the best weights.
_FEWEST_EQUAL = 20  # episodes, before random play's return counts as constant
_FAR_BEHIND = 5  # standard errors


class Baseline(NamedTuple):
    mean: float
    error: float


def random_baseline(
    judge: Judge, best: ScoredWeights, budget: float, mean_length: float
) -> tuple[Baseline | None, int]:
    """Plays at random until that is far behind `best`, or has used its share of `budget`. Also gives the steps used.

    `mean_length` is a guess at an episode's steps. There is no baseline if the whole budget covers too few episodes.
    """
    if (exact := judge.exact_random_return()) is not None:
        return Baseline(exact, 0.0), 0
    returns: list[float] = []
    found = None
    spent = 0
    allowed = budget
    while len(returns) < MOST_EPISODES and spent + FEWEST_EPISODES * mean_length <= allowed:
        played = judge.play_at_random(range(len(returns), len(returns) + FEWEST_EPISODES))
        returns += [episode.total_reward for episode in played]
        spent += sum(len(episode.actions) for episode in played)
        mean_length = spent / len(returns)
        allowed = BUDGET_SHARE * budget
        found = Baseline(*mean_and_error(returns))
        is_far = (best.mean_return or 0) - found.mean > _FAR_BEHIND * math.hypot(found.error, best.error or 0)
        if is_far and (found.error or len(returns) >= _FEWEST_EQUAL):
            break
    return found, spent
