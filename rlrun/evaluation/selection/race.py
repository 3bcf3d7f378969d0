"""The one way to compare sets of weights: all play the same new episodes, and those that fall behind drop out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from rlrun.evaluation.selection.best import ScoredWeights, mean_and_error, ranked

CLEAR = 2.5  # A difference of this many standard errors counts as real.
MOST_TIED = 50  # Weights that match the leader in this many episodes drop out.

Play = Callable[[ScoredWeights, range], ScoredWeights]
"""Plays the episodes with these numbers, and gives the weights with the values of those episodes alone."""


def race(
    field: Sequence[ScoredWeights], play: Play, batch: int, most: int, budget: float, par: float | None = None
) -> tuple[ScoredWeights | None, int]:
    """Plays `batch` episodes a round, up to `most` in all. Gives the leader, and the steps spent of `budget`.

    `field` has the favourites first, and narrows to two as the budget runs out. `par` is a fixed value to beat. Weights
    that trail it by a standard error drop out too, which may leave no leader.
    """
    starters = len(field)
    spent = 0
    while field and (done := len(field[0].values)) < most:
        affordable = int(np.sum(np.cumsum([batch * one.mean_length for one in field]) <= budget - spent))
        size = min(affordable, max(2, math.ceil(starters * (1 - spent / max(budget, 1)))))
        if size < (2 if par is None else 1):
            break
        new = [play(one, range(done, done + batch)) for one in field[:size]]
        spent += round(batch * sum(one.mean_length for one in new))
        field = contenders(list(map(_joined, field, new)))
        if par is not None:
            field = [one for one in field if not trails(one.values, par, errors=1)]
            if len(field) == 1 and reaches(field[0].values, par, errors=CLEAR):
                break
    return field[0] if field else None, spent


def contenders(field: Sequence[ScoredWeights]) -> list[ScoredWeights]:
    """Ranks weights that played the same episodes, and drops those that are clearly behind the leader."""
    leader, *others = ranked(field)

    def is_in_doubt(other: ScoredWeights) -> bool:
        gap, error = mean_and_error(np.subtract(leader.values, other.values))
        return len(other.values) < MOST_TIED if gap == error == 0 else gap < CLEAR * error

    return [leader, *(one for one in others if len(one.values) == len(leader.values) > 0 and is_in_doubt(one))]


def trails(ours: Sequence[float] | float, theirs: Sequence[float] | float, errors: float) -> bool:
    """Whether the mean difference, episode by episode, is more than this many standard errors below 0."""
    lead, error = mean_and_error(np.subtract(ours, theirs))
    return lead < -errors * error


def reaches(ours: Sequence[float], theirs: Sequence[float] | float, errors: float) -> bool:
    """Whether the mean difference, episode by episode, is at least this many standard errors above 0."""
    lead, error = mean_and_error(np.subtract(ours, theirs))
    return lead >= errors * error


def _joined(earlier: ScoredWeights, later: ScoredWeights) -> ScoredWeights:
    values = earlier.values + later.values
    mean, _ = mean_and_error(values)
    counts = (len(earlier.values), len(later.values))
    length = np.average((earlier.mean_length, later.mean_length), weights=counts)
    if (before := earlier.side_returns) and (now := later.side_returns):
        side_returns = {side: float(np.average((before[side], now[side]), weights=counts)) for side in now}
        later = replace(later, side_returns=side_returns)
    return replace(later, value=None if math.isnan(mean) else mean, values=values, mean_length=float(length))
