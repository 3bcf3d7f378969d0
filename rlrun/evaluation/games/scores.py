"""Scores games from 0 to 1, where equal players have a half: by wins, or in a game of points by the returns."""

from collections.abc import Sequence

import numpy as np

from rlrun.evaluation.games.table import Played
from rlrun.records import Array

Seated = tuple[int, Played]
"""A player's seat, and the game."""


def is_for_points(games: Sequence[Seated]) -> bool:
    """Whether the returns say more than win, draw and loss, since one of these outcomes has paid different amounts."""
    paid: dict[float, float] = {}
    return any(
        not np.isclose(value, paid.setdefault(game.score_of(seat), value), atol=0)
        for _, game in games
        for seat, value in enumerate(game.returns)
    )


def leads_of(games: Sequence[Seated]) -> Array:
    """Gives, for each game, the seat's return less the mean return of the other seats."""
    return np.array([game.returns[seat] - np.delete(game.returns, seat).mean() for seat, game in games])


def scores_of(games: Sequence[Seated], by_points: bool) -> Array:
    """Gives each game's score: 1 for a win, a half for a draw and 0 for a loss.

    With `by_points`, it is a half plus the lead over the other seats, scaled so that the mean lead of a decided game
    counts as one win. The mean score is then above a half just if the mean return is above the others'.
    """
    if not by_points:
        return np.array([game.score_of(seat) for seat, game in games])
    leads = leads_of(games)
    decided = np.abs(leads[[not game.is_level for _, game in games]])
    scores: Array = 0.5 + leads / (2 * decided.mean()) if decided.any() else np.full(len(games), 0.5)
    return scores
