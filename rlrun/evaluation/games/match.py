"""One `match` command: two players over many games, from every seat."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from rlrun.evaluation.games.evaluator import GameEvaluator
from rlrun.evaluation.games.players import PolicyPlayer
from rlrun.evaluation.games.scores import Seated, is_for_points, scores_of
from rlrun.evaluation.games.table import Played, Player, Table
from rlrun.records import Array, Listener, MatchResult, Notice, SeatResult

_Z = 1.959964  # for 95%


def run_match(
    evaluator: GameEvaluator,
    a: str,
    b: str,
    games: int,
    opening: int | None,
    listener: Listener,
    skills: tuple[float, float] = (1.0, 1.0),
) -> MatchResult:
    player = evaluator.player_named(a, "A")
    others = player if b == "self" else evaluator.player_named(b, "B")
    for one, skill in zip((player, others), skills, strict=True):
        if isinstance(one, PolicyPlayer) and skill < 1:
            one.policy.skill = skill
    evaluator.open()
    table = evaluator.table()
    is_cooperative = table.pays_alike(player)
    if opening is None:
        opening = 0 if is_cooperative else table.opening_for(player, others)
    played = [table.play_against(number, player, others, opening) for number in range(games)]
    distinct = len({(seat, *game.moves, *game.returns) for seat, game in played})
    if distinct <= table.seats < games / 2 and not is_cooperative:
        problem = (
            f"the players repeat one game from each seat, so the interval says nothing; try --opening {opening + 2}"
        )
        listener(Notice(problem, is_warning=True))
    if stopped := sum(not game.is_over for _, game in played):
        listener(Notice(f"{stopped:,} games were stopped by eval.max_episode_steps", is_warning=True))
    scored = _each_with_itself(table, player, others, games, opening) if is_cooperative else played
    result = _result(a, b, played, scored, table.seats, opening)
    if not is_cooperative:
        return result
    own_returns = np.mean([game.returns for _, game in scored], axis=0).tolist()
    return replace(result, scored_by="own_returns", own_returns=own_returns, by_seat=[])


def wilson_interval(score: float, games: int) -> list[float]:
    """Wilson's interval for a share. Draws make a score vary less than a share does, so it errs on the wide side."""
    spread = _Z**2 / games
    half_width = math.sqrt(spread * (score * (1 - score) + spread / 4))
    low, high = ((score + spread / 2 + sign * half_width) / (1 + spread) for sign in (-1, 1))
    return [min(max(low, 0.0), score), max(min(high, 1.0), score)]


def interval_by_deals(values: Array, seats: int) -> list[float] | None:
    """Student's 95% interval for the mean of the games' values. The games of one deal count as one sample."""
    deals = np.array([values[first : first + seats].mean() for first in range(0, len(values), seats)])
    if len(deals) < 2:
        return None
    half_width = float(stdtrit(len(deals) - 1, 0.975) * deals.std(ddof=1) / math.sqrt(len(deals)))
    return [float(values.mean()) - half_width, float(values.mean()) + half_width]


def _each_with_itself(table: Table, one: Player, other: Player, games: int, opening: int) -> list[Seated]:
    """Partners cannot beat each other, so each has all seats of the same deals. Gives their returns as two seats'."""

    def returns_of(player: Player) -> list[float]:
        deals = range(-(-games // table.seats))
        return [table.play(deal, [player] * table.seats, opening).returns[0] for deal in deals]

    both = np.transpose([returns_of(one), returns_of(other)])
    return [(0, Played(both[number // table.seats])) for number in range(games)]


def _result(a: str, b: str, played: list[Seated], scored: list[Seated], seats: int, opening: int) -> MatchResult:
    by_points = is_for_points(scored)
    returns = np.array([game.returns[seat] for seat, game in played])
    counts = _counts(scored, by_points)
    if by_points:
        interval = np.clip(interval_by_deals(scores_of(scored, by_points), seats) or [0.0, 1.0], 0, 1).tolist()
    else:
        interval = wilson_interval(counts[-1], len(played))
    by_seat = [
        SeatResult(seat, *_counts(scored[seat::seats], by_points), float(returns[seat::seats].mean()))
        for seat in range(min(seats, len(played)))
    ]
    scored_by = "return" if by_points else "wins"
    return MatchResult(
        a, b, *counts, interval, by_seat, float(returns.mean()), opening, interval_by_deals(returns, seats), scored_by
    )


def _counts(games: list[Seated], by_points: bool) -> tuple[int, int, int, int, float]:
    outcomes = [game.score_of(seat) for seat, game in games]
    score = float(scores_of(games, by_points).mean().clip(0, 1))
    return len(games), outcomes.count(1), outcomes.count(0.5), outcomes.count(0), score
