"""Chooses a game's best weights: by the games against `eval.opponent`, and among those that tie, against each other."""

from collections.abc import Sequence

import numpy as np

from rlrun.evaluation.best import Candidate, Endings, ranked
from rlrun.evaluation.judge import Judge
from rlrun.evaluation.race import CLEAR, MEASURING_FROM, mean_and_error

MOST_DEALS = 100
CLEAR_WIN = 2  # standard errors


def choose_by_play_off(candidates: Sequence[Candidate], judge: Judge, batch: int, budget: float) -> Candidate:
    """The latest of the tied weights stand, unless earlier ones clearly beat them. `budget` counts moves.

    The winner comes with figures from `batch` games that had no part in the choice.
    """
    champion, *challengers = sorted(tied(candidates), key=lambda one: -one.step)
    deals = judge.deals_within(budget / max(len(challengers), 1), champion.mean_length, MOST_DEALS)
    for challenger in challengers if deals > 1 else ():
        score, error = mean_and_error(np.array(judge.duel(challenger.weights, champion.weights, deals)))
        if score - 0.5 > CLEAR_WIN * error:
            champion = challenger
    if len(candidates) == 1:
        return champion
    played = judge.play(champion.weights, range(MEASURING_FROM, MEASURING_FROM + batch))
    return judge.candidate(champion.step, champion.weights, played)


def tied(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Gives those that are not clearly behind the leader, and those that lost no game.

    Weights that never lose may win less often against a weak opponent than weights that take risks.
    """
    leader, *others = ranked(candidates)

    def is_level(other: Candidate) -> bool:
        if len(other.values) != len(leader.values):
            return False
        gap, error = mean_and_error(np.subtract(leader.values, other.values))
        return gap <= CLEAR * error or not Endings(*other.endings).lost

    return [leader, *filter(is_level, others)]
