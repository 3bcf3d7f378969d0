"""Chooses a game's best weights: by the games against `eval.opponent`, and among those that tie, against each other."""

from collections.abc import Sequence

import numpy as np

from rlrun.evaluation.best import Candidate, Choice, Endings, mean_and_error, ranked
from rlrun.evaluation.judge import Judge
from rlrun.evaluation.race import CLEAR, against_inherited, measured, steps_to_measure

MOST_DEALS = 100
CLEAR_WIN = 2  # standard errors


def choose_by_play_off(candidates: Sequence[Candidate], judge: Judge, batch: int, budget: float) -> Choice:
    """The latest of the tied weights stand, unless earlier ones clearly beat them. `budget` counts moves.

    Where it covers them, the figures come from `batch` games that had no part in the choice.
    """
    champion, *challengers = sorted(tied(candidates), key=lambda one: -one.step)
    inherited = [one for one in candidates if one.is_inherited]
    kept = batch * steps_to_measure(champion, candidates)
    is_measured = len(candidates) > 1 and kept <= budget
    duels = max(len(challengers) + len(inherited), 1)
    deals = judge.deals_within((budget - kept * is_measured) / duels, champion.mean_length, MOST_DEALS)

    def clearly_beats(one: Candidate, other: Candidate) -> bool:
        if deals < 2 or one.step == other.step:
            return False
        score, error = mean_and_error(np.array(judge.duel(one.weights, other.weights, deals)))
        return score - 0.5 > CLEAR_WIN * error

    for challenger in challengers:
        if clearly_beats(challenger, champion):
            champion = challenger
    has_proved_itself = all(clearly_beats(champion, one) for one in inherited)
    if is_measured:
        champion, candidates = measured(champion, candidates, judge, batch)
    return Choice(champion if has_proved_itself else against_inherited(champion, candidates), candidates[-1])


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
