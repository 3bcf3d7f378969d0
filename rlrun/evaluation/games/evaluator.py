"""Judges a network in a turn-based game: against `eval.opponent` from every seat, or against other weights."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from time import perf_counter
from typing import Any

from rlrun.config.schema import Config
from rlrun.envs.games.vector_env import GameVectorEnv
from rlrun.envs.live.vector_env import LiveVectorEnv
from rlrun.envs.registry import open_vector_env
from rlrun.evaluation.evaluator import Episode, Evaluator
from rlrun.evaluation.games.players import PolicyPlayer, player_named
from rlrun.evaluation.games.scores import Seated, is_for_points, scores_of
from rlrun.evaluation.games.table import Player, RandomPlayer, Table
from rlrun.seeds import derive_key


class GameEvaluator(Evaluator):
    """An episode is a whole game. Its return is that of the network's seat, and in a contest a win is its success."""

    def __init__(self, config: Config, *args: Any) -> None:
        super().__init__(config, *args)
        self.player = PolicyPlayer(self.network, config.eval.epsilon)
        self._opponent: Player | None = None
        self._openings: dict[tuple[bool, bool], int] = {}  # of duels, by which of the two are policies

    def named_opponent(self) -> Player | None:
        """Gives None for `auto`. It builds the player at the first call, since a match does without."""
        if self._opponent is None and (name := self._settings.opponent) != "auto":
            self._opponent = self.player if name == "self" else self.player_named(name, "eval.opponent")
        return self._opponent

    def player_named(self, name: str, key: str) -> Player:
        return player_named(name, self.task, key, self._cap)

    def open(self, render_mode: str | None = None) -> None:
        self.envs = envs = open_vector_env(self.task, 1, self._seed, self._stream, render_mode, True)
        assert isinstance(envs, GameVectorEnv | LiveVectorEnv)
        self._table, self._calls_made = Table(envs, derive_key(self._seed, self._stream), self._cap), 0

    def table(self) -> Table:
        """Gives it with the game as the run's callbacks have changed it."""
        self._make_new_calls()
        return self._table

    def is_cooperative(self) -> bool:
        return self.table().pays_alike(self.player)

    def play(
        self, episode: int, watch: Callable[[int, int], None] | None = None, on_step: Callable[[], None] | None = None
    ) -> Episode:
        return next(self._games(range(episode, episode + 1), partial(watch, episode) if watch else None))

    def episodes(self, numbers: range, on_step: Callable[[], None] = lambda: None) -> Iterator[Episode]:
        return self._games(numbers, lambda _: on_step())

    def duel(
        self, one: Player, other: Player, deals: int, on_step: Callable[[], None], seconds: float, deals_for_wins: int
    ) -> list[float]:
        """Gives the first one's mean score for each deal, over all seats. Equal players have a mean of a half.

        It ends early after `seconds`, or after `deals_for_wins` deals if the game has shown no points by then.
        """
        table, until = self.table(), perf_counter() + seconds
        if (kinds := (one.is_policy, other.is_policy)) not in self._openings:
            self._openings[kinds] = table.opening_for(one, other)
        opening = self._openings[kinds]
        # One against several wins less often, so there the other takes its turn at being alone.
        sides = [(one, other), (other, one)][: 1 + (table.seats > 2)]
        games: list[Seated] = []
        for deal in range(deals):
            for (player, others), seat in product(sides, range(table.seats)):
                games.append(
                    table.play_against(deal * table.seats + seat, player, others, opening, lambda _: on_step())
                )
            if perf_counter() >= until or (deal + 1 == deals_for_wins and not is_for_points(games)):
                break
        own, *theirs = scores_of(games, is_for_points(games)).reshape(-1, len(sides), table.seats).mean(axis=2).T
        return list((1 + own - theirs[0]) / 2 if theirs else own)

    def _games(self, numbers: range, watch: Callable[[int], None] | None) -> Iterator[Episode]:
        table, is_cooperative = self.table(), self.is_cooperative()
        others = self.named_opponent() or (self.player if is_cooperative else RandomPlayer())
        opening = 0 if is_cooperative else table.opening_for(self.player, others)
        # Partners that are all one policy would play a deal alike from each seat, so each game gets a new deal.
        stride = table.seats if is_cooperative and others is self.player else 1
        for number in numbers:
            seat, game = table.play_against(number * stride, self.player, others, opening, watch)
            score = game.score_of(seat)
            info = game.info if is_cooperative else {"success": float(score == 1), **game.info}
            yield Episode(
                float(game.returns[seat]), game.moves, not game.is_over, info, game.has_terminated, None, not score
            )
