"""Plays further episodes where an evaluation's few cannot decide. Every budget is in environment steps."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rlrun.evaluation.best import Candidate, Choice, mean_and_error, ranked
from rlrun.evaluation.evaluator import Episode
from rlrun.evaluation.judge import Judge

CLEAR = 2.5  # A difference of this many standard errors is taken as real.
MOST_RACED, MOST_TIED, MOST_MEASURED = 300, 50, 100  # episodes of one candidate
MEASURING_SHARE = 0.2
# A race goes on from the evaluations' episodes, and the other two uses have episode numbers of their own.
MEASURING_FROM, _CONFIRMING_FROM = 1 << 28, 1 << 29


def choose_best(candidates: Sequence[Candidate], judge: Judge, batch: int, budget: float) -> Choice:
    """Races the candidates, of which the newest comes last. The figures are of episodes that had no part in the race.

    The evaluations stand if no contender's episodes vary, or if the budget does not cover a `batch` for those figures.
    """
    racing = contenders(candidates)
    winner, cost = racing[0], steps_to_measure(racing[0], candidates)
    kept = max(batch * cost, min(MEASURING_SHARE * budget, MOST_MEASURED * cost))
    if len(candidates) > 1 and any(one.varies for one in racing) and kept <= budget:
        winner, spent = _race(racing, judge, batch, budget - kept)
        count = max(min(int((budget - spent) / steps_to_measure(winner, candidates)), MOST_MEASURED), batch)
        winner, candidates = measured(winner, candidates, judge, count)
    return Choice(against_inherited(winner, candidates), candidates[-1])


def measured(
    winner: Candidate, candidates: Sequence[Candidate], judge: Judge, count: int
) -> tuple[Candidate, list[Candidate]]:
    """Lets the winner, any inherited weights and the last play the same new episodes. Gives the winner, and all."""
    numbers = range(MEASURING_FROM, MEASURING_FROM + count)
    finalists = {one.step: one for one in (winner, *_compared(candidates))}
    anew = {
        step: judge.candidate(step, one.weights, judge.play(one.weights, numbers)) for step, one in finalists.items()
    }
    return anew[winner.step], [anew[step] for step in sorted(anew)]


def steps_to_measure(winner: Candidate, candidates: Sequence[Candidate]) -> float:
    """Gives the most steps that `measured` is expected to take for each episode."""
    return sum(one.mean_length for one in (winner, *_compared(candidates)))


def against_inherited(winner: Candidate, candidates: Sequence[Candidate]) -> Candidate:
    """Inherited weights stay the best, unless the winner leads them by a standard error on the same episodes."""
    inherited = next((one for one in candidates if one.is_inherited), winner)
    if len(inherited.values) == len(winner.values) > 1:
        lead, error = mean_and_error(np.subtract(winner.values, inherited.values))
        if lead < error < math.inf:
            return inherited
    return ranked((winner, inherited))[0]


def _compared(candidates: Sequence[Candidate]) -> list[Candidate]:
    return [one for one in candidates if one.is_inherited or one is candidates[-1]]


def contenders(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Ranks candidates that played the same episodes, and drops those that are clearly behind the leader."""
    leader, *others = ranked(candidates)

    def is_in_doubt(other: Candidate) -> bool:
        gap, error = mean_and_error(np.subtract(leader.values, other.values))
        return len(other.values) < MOST_TIED if gap == error == 0 else gap < CLEAR * error

    return [leader, *(one for one in others if len(one.values) == len(leader.values) > 0 and is_in_doubt(one))]


def confirm_return(
    candidate: Candidate, enough: float, judge: Judge, batch: int, budget: float, spent: int
) -> tuple[Candidate | None, int]:
    """Finds out on new episodes whether the return is `enough`. If so, it gives the candidate with their figures.

    It also gives the steps `spent` on this in the whole run. The last batch may pass the budget.
    """
    played: list[Episode] = []
    lead = error = math.nan
    while spent <= budget and len(played) < MOST_MEASURED and not (lead >= CLEAR * error or lead < -error):
        first = _CONFIRMING_FROM + spent % _CONFIRMING_FROM
        played += (new := judge.play(candidate.weights, range(first, first + batch)))
        spent += _steps_of(new)
        lead, error = mean_and_error(np.array([episode.total_reward for episode in played]) - enough)
    return judge.candidate(candidate.step, candidate.weights, played) if lead >= error else None, spent


def _race(racing: list[Candidate], judge: Judge, batch: int, budget: float) -> tuple[Candidate, int]:
    """All play the same new episodes, a batch at a time. The field narrows to two as the budget runs out."""
    starters, spent = len(racing), 0
    while (first := len(racing[0].values)) < MOST_RACED:
        costs = np.cumsum([batch * one.mean_length for one in racing])
        size = min(int(np.sum(costs <= budget - spent)), max(2, math.ceil(starters * (1 - spent / max(budget, 1)))))
        if size < 2:
            break
        played = [judge.play(one.weights, range(first, first + batch)) for one in racing[:size]]
        spent += sum(map(_steps_of, played))
        rounds = zip(racing, played, strict=False)
        racing = contenders([_joined(one, judge.candidate(one.step, one.weights, own)) for one, own in rounds])
    return racing[0], spent


def _joined(earlier: Candidate, later: Candidate) -> Candidate:
    values, counts = earlier.values + later.values, (len(earlier.values), len(later.values))
    mean, _ = mean_and_error(np.array(values))
    mean_length = float(np.average((earlier.mean_length, later.mean_length), weights=counts))
    return replace(earlier, value=None if math.isnan(mean) else mean, values=values, mean_length=mean_length)


def _steps_of(played: list[Episode]) -> int:
    return sum(len(episode.actions) for episode in played)
