"""What a run decides by a race: its best weights, and whether it has reached `train.stop_at_return`.

Every budget is in environment steps.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rlrun.evaluation.selection.best import Endings, ScoredWeights, mean_and_error, ranked
from rlrun.evaluation.selection.judge import Judge
from rlrun.evaluation.selection.race import CLEAR, contenders, race, reaches, trails

MOST_RACED, MOST_MEASURED = 300, 100  # episodes for one set of weights
DEALS_A_ROUND, MOST_DEALS = 10, 100
MEASURING_SHARE = 0.2  # of the budget
UPSET = 2  # The standard errors by which other weights must lead to replace a winner.
# The first episode numbers of these two uses. The race for the best weights continues the evaluations' numbers.
_MEASURING_FROM, _CONFIRMING_FROM = 1 << 28, 1 << 29


class Choice(NamedTuple):
    """The best weights and the last, with results from the same episodes."""

    best: ScoredWeights
    last: ScoredWeights


def choose_best(shortlist: Sequence[ScoredWeights], judge: Judge, batch: int, budget: float) -> Choice:
    """Races the shortlist, whose newest weights come last. Then it measures the winner and those on new episodes.

    The evaluations stand if no contender's values vary, or if the budget does not cover a `batch` for measuring.
    """
    field = contenders(shortlist)
    winner = field[0]
    cost = _measuring_cost(winner, shortlist)
    reserve = max(batch * cost, min(MEASURING_SHARE * budget, MOST_MEASURED * cost))
    if len(shortlist) > 1 and any(one.varies for one in field) and reserve <= budget:
        leader, spent = race(field, judge.play, batch, MOST_RACED, budget - reserve)
        winner = leader or winner
        affordable = int((budget - spent) / _measuring_cost(winner, shortlist))
        winner, shortlist = _measured(winner, shortlist, judge, max(min(affordable, MOST_MEASURED), batch))
        if trails(winner.values, shortlist[-1].values, UPSET):
            winner = shortlist[-1]
    return Choice(against_inherited(winner, shortlist), shortlist[-1])


def choose_strongest(shortlist: Sequence[ScoredWeights], judge: Judge, batch: int, budget: float) -> Choice:
    """`choose_best` for a contest. Weights that tie against `eval.opponent` race in games against the latest one."""
    winner, *challengers = sorted(tied(shortlist), key=lambda one: -one.step)
    inherited = next((one for one in shortlist if one.is_inherited), None)
    reserve = batch * _measuring_cost(winner, shortlist)
    is_measured = len(shortlist) > 1 and reserve <= budget
    if is_measured:
        budget -= reserve
    upset, spent = _challenge(winner, ranked(challengers), judge, budget / 2 if inherited else budget)
    winner = upset or winner
    is_proven = inherited and not winner.is_inherited and _challenge(inherited, [winner], judge, budget - spent)[0]
    if is_measured:
        winner, shortlist = _measured(winner, shortlist, judge, batch)
    return Choice(winner if is_proven else against_inherited(winner, shortlist), shortlist[-1])


def confirm_return(
    newest: ScoredWeights, enough: float, judge: Judge, batch: int, budget: float, spent: int
) -> tuple[ScoredWeights | None, int]:
    """Races the weights against the return `enough`, and gives them with their new results if they reach it.

    `spent` counts the steps of all of a run's confirmations, and comes back raised. The last round may pass the budget.
    """
    first = _CONFIRMING_FROM + spent % _CONFIRMING_FROM

    def play(one: ScoredWeights, numbers: range) -> ScoredWeights:
        return judge.play(one, range(first + numbers.start, first + numbers.stop), "return")

    left = budget - spent + batch * newest.mean_length
    leader, steps = race([replace(newest, values=[])], play, batch, MOST_MEASURED, left, par=enough)
    if not (leader and reaches(leader.values, enough, errors=1)):
        return None, spent + steps
    mean_return, error = mean_and_error(leader.values)
    return replace(leader, mean_return=mean_return, error=error), spent + steps


def tied(shortlist: Sequence[ScoredWeights]) -> list[ScoredWeights]:
    """Gives the weights that are not clearly behind the leader, and those that lost no game.

    Weights that never lose may win less often against a weak opponent than weights that take risks.
    """
    leader, *others = ranked(shortlist)
    others = [one for one in others if len(one.values) == len(leader.values)]
    return [
        leader,
        *(one for one in others if not (trails(one.values, leader.values, CLEAR) and Endings(*one.endings).lost)),
    ]


def against_inherited(winner: ScoredWeights, shortlist: Sequence[ScoredWeights]) -> ScoredWeights:
    """Inherited weights stay the best, unless the winner leads them by a standard error on the same episodes."""
    inherited = next((one for one in shortlist if one.is_inherited), winner)
    if len(inherited.values) == len(winner.values) > 1:
        lead, error = mean_and_error(np.subtract(winner.values, inherited.values))
        if lead < error < math.inf:
            return inherited
    return ranked((winner, inherited))[0]


def _challenge(
    holder: ScoredWeights, challengers: Sequence[ScoredWeights], judge: Judge, budget: float
) -> tuple[ScoredWeights | None, int]:
    """Races the challengers in games against `holder`. Gives the leader if it clearly wins, and the moves spent."""

    def play(one: ScoredWeights, deals: range) -> ScoredWeights:
        duel = judge.duel(one.weights, holder.weights, deals)
        return replace(one, values=duel.leads, mean_length=duel.moves / len(deals))

    field = [replace(one, values=[], mean_length=one.mean_length * judge.games_a_deal) for one in challengers]
    leader, spent = race(field, play, DEALS_A_ROUND, MOST_DEALS, budget, par=0)
    if not (leader and trails(0, leader.values, UPSET)):
        return None, spent
    return next(one for one in challengers if one.step == leader.step), spent


def _measured(
    winner: ScoredWeights, shortlist: Sequence[ScoredWeights], judge: Judge, episodes: int
) -> tuple[ScoredWeights, list[ScoredWeights]]:
    """Plays the finalists on the same new episodes. Gives the winner, and all finalists in the order of their steps."""
    numbers = range(_MEASURING_FROM, _MEASURING_FROM + episodes)
    by_step = {one.step: one for one in _finalists(winner, shortlist)}
    by_step = {step: judge.play(one, numbers) for step, one in by_step.items()}
    return by_step[winner.step], [by_step[step] for step in sorted(by_step)]


def _measuring_cost(winner: ScoredWeights, shortlist: Sequence[ScoredWeights]) -> float:
    """Gives the most steps that `_measured` is expected to take for each episode."""
    return sum(one.mean_length for one in _finalists(winner, shortlist))


def _finalists(winner: ScoredWeights, shortlist: Sequence[ScoredWeights]) -> list[ScoredWeights]:
    return [winner, *(one for one in shortlist if one.is_inherited or one is shortlist[-1])]
