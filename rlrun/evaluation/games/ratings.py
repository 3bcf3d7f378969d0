"""Elo ratings from the results of games, by the model of Bradley and Terry."""

import numpy as np

from rlrun.records import Array

_ROUNDS = 2000


def pairings(players: int) -> list[tuple[int, int]]:
    """Each player meets those that are 1, 2, 4 and so on places before it."""
    return [(one, one - (1 << power)) for one in range(players) for power in range(one.bit_length())]


def elo_ratings(points: Array) -> list[float]:
    """`points[i, j]` is what i scored against j. Player 0 is rated 0, and 400 more means odds of ten to one.

    Each pair that met gets one more draw, so that winning every game gives a finite rating.
    """
    points = points + 0.5 * (points + points.T > 0)
    games = points + points.T
    strength = np.ones(len(points))
    for _ in range(_ROUNDS):  # This is the iteration of Hunter (2004).
        strength = points.sum(axis=1) / (games / (strength[:, None] + strength)).sum(axis=1)
        strength /= strength[0]
    return [round(400 * float(np.log10(one)), 1) for one in strength]
