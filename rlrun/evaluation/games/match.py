"""One `match` command: two players over many games, from every seat."""

import math

from rlrun.evaluation.games.evaluator import GameEvaluator
from rlrun.records import Listener, MatchResult, Notice, SeatResult

_Z = 1.959964  # for 95%


def run_match(
    evaluator: GameEvaluator, a: str, b: str, games: int, opening: int | None, listener: Listener
) -> MatchResult:
    player, others = evaluator.player_named(a, "A"), evaluator.player_named(b, "B")
    evaluator.open()
    table = evaluator.table()
    opening = table.opening_for(player, others) if opening is None else opening
    played = [table.play_against(number, player, others, opening) for number in range(games)]
    scores = [game.score_of(seat) for seat, game in played]
    distinct = len({(seat, *game.moves, *game.returns) for seat, game in played})
    if distinct <= table.seats < games / 2:
        problem = (
            f"the players repeat one game from each seat, so the interval says nothing; try --opening {opening + 2}"
        )
        listener(Notice(problem, is_warning=True))
    if stopped := sum(not game.is_over for _, game in played):
        listener(Notice(f"{stopped:,} games were stopped by eval.max_episode_steps", is_warning=True))
    by_seat = [SeatResult(seat, *_counts(scores[seat :: table.seats])) for seat in range(min(table.seats, games))]
    mean_return = sum(float(game.returns[seat]) for seat, game in played) / games
    return MatchResult(
        a, b, *_counts(scores), wilson_interval(sum(scores) / games, games), by_seat, mean_return, opening
    )


def wilson_interval(score: float, games: int) -> list[float]:
    """Wilson's interval for a share. Draws make a score vary less than a share does, so it errs on the wide side."""
    spread = _Z**2 / games
    half_width = math.sqrt(spread * (score * (1 - score) + spread / 4))
    low, high = ((score + spread / 2 + sign * half_width) / (1 + spread) for sign in (-1, 1))
    return [min(max(low, 0.0), score), max(min(high, 1.0), score)]


def _counts(scores: list[float]) -> tuple[int, int, int, int, float]:
    return len(scores), scores.count(1), scores.count(0.5), scores.count(0), sum(scores) / len(scores)
