"""Judges a network in a turn-based game: against `eval.opponent` from every seat, or against other weights."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from rlrun.config.schema import Config
from rlrun.envs.games.vector_env import GameVectorEnv
from rlrun.envs.live.vector_env import LiveVectorEnv
from rlrun.envs.registry import open_vector_env
from rlrun.evaluation.evaluator import Episode, Evaluator
from rlrun.evaluation.games.exploitability import MOST_POSITIONS, MOST_POSITIONS_IN_TRAINING, GameTree, game_tree
from rlrun.evaluation.games.players import PolicyPlayer, player_named
from rlrun.evaluation.games.scores import Seated, is_for_points, leads_of, scores_of
from rlrun.evaluation.games.table import Player, RandomPlayer, Table
from rlrun.seeds import derive_key


class Duel(NamedTuple):
    """The first player's results for each deal, as means over all seats."""

    scores: list[float]
    """Equal players have a mean score of a half."""
    leads: list[float]
    """Its return less that of the other seats."""
    moves: int


class GameEvaluator(Evaluator):
    """An episode is a whole game. Its return is that of the network's seat, and in a contest a win is its success."""

    def __init__(self, config: Config, *args: Any) -> None:
        super().__init__(config, *args)
        self.player = PolicyPlayer(self.network, config.eval.epsilon)
        self._opponent: Player | None = None
        self._openings: dict[tuple[bool, bool], int] = {}  # of duels, by which of the two are policies
        self._trees: dict[bool, GameTree | None] = {}

    def named_opponent(self) -> Player | None:
        """Gives the player of `eval.opponent`, or None for `auto`. It is built on demand, since a match needs none."""
        if self._opponent is None and (name := self._settings.opponent) != "auto":
            self._opponent = self.player if name == "self" else self.player_named(name, "eval.opponent")
        return self._opponent

    def player_named(self, name: str, key: str) -> Player:
        return player_named(name, self.task, key, self._cap)

    def open(self, render_mode: str | None = None) -> None:
        self.envs = envs = open_vector_env(self.task, 1, self._seed, self._stream, render_mode, True)
        assert isinstance(envs, GameVectorEnv | LiveVectorEnv)
        self._table = Table(envs, derive_key(self._seed, self._stream), self._cap)
        self._calls_made = 0

    def table(self) -> Table:
        """Gives the table, after applying any new calls of the run's callbacks to the game."""
        self._make_new_calls()
        return self._table

    def is_cooperative(self) -> bool:
        return self.table().pays_alike(self.player)

    def exploitability(self, is_training: bool = False) -> float | None:
        """In training it is worth its time only where the game hides something."""
        if not isinstance(envs := self.table().envs, GameVectorEnv) or (is_training and self.task.hides_nothing):
            return None
        if is_training not in self._trees:
            most = MOST_POSITIONS_IN_TRAINING if is_training else MOST_POSITIONS
            self._trees[is_training] = game_tree(envs.game, most)
        tree = self._trees[is_training]
        return tree.exploitability(self.player.policy) if tree else None

    def play(
        self, episode: int, watch: Callable[[int, int], None] | None = None, on_step: Callable[[], None] | None = None
    ) -> Episode:
        return next(self._games(range(episode, episode + 1), partial(watch, episode) if watch else None))

    def episodes(self, numbers: range, on_step: Callable[[], None] = lambda: None) -> Iterator[Episode]:
        return self._games(numbers, lambda _: on_step())

    def duel(
        self, one: Player, other: Player, deals: range, on_step: Callable[[], None], seconds: float, deals_for_wins: int
    ) -> Duel:
        """Plays each deal from every seat.

        It ends early after `seconds`, or after `deals_for_wins` deals unless the game is one of points.
        """
        table = self.table()
        until = perf_counter() + seconds
        if (kinds := (one.is_policy, other.is_policy)) not in self._openings:
            self._openings[kinds] = table.opening_for(one, other)
        opening = self._openings[kinds]
        # With more than two seats a lone player wins less often, so both players take turns at being alone.
        sides = [(one, other), (other, one)] if table.seats > 2 else [(one, other)]
        games: list[Seated] = []
        for deal in deals:
            for (player, others), seat in product(sides, range(table.seats)):
                games.append(
                    table.play_against(deal * table.seats + seat, player, others, opening, lambda _: on_step())
                )
            if perf_counter() >= until or (deal + 1 == deals_for_wins and not is_for_points(games)):
                break
        by_game = np.array([scores_of(games, is_for_points(games)), leads_of(games)])
        scores, leads = by_game.reshape(2, -1, len(sides), table.seats).mean(axis=3)
        if len(sides) == 2:
            scores[:, 1] = 1 - scores[:, 1]
            leads[:, 1] *= -1
        return Duel(scores.mean(axis=1).tolist(), leads.mean(axis=1).tolist(), sum(len(one.moves) for _, one in games))

    def _games(self, numbers: range, watch: Callable[[int], None] | None) -> Iterator[Episode]:
        table = self.table()
        is_cooperative = self.is_cooperative()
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
