"""Judges a network in a turn-based game: against `eval.opponent` from every seat, or against other weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rlrun.config.schema import Config
from rlrun.envs.games.vector_env import GameVectorEnv
from rlrun.envs.live.vector_env import LiveVectorEnv
from rlrun.envs.registry import open_vector_env
from rlrun.evaluation.evaluator import Episode, Evaluator
from rlrun.evaluation.games.players import PolicyPlayer, player_named
from rlrun.evaluation.games.table import Player, Table
from rlrun.seeds import derive_key
from rlrun.stopping import Stopped


class GameEvaluator(Evaluator):
    """An episode is a whole game. Its return is that of the network's seat, and a win is its success."""

    def __init__(self, config: Config, *args: Any) -> None:
        super().__init__(config, *args)
        self.player = PolicyPlayer(self.network, config.eval.epsilon)
        self._opponent: Player | None = None

    def opponent(self) -> Player:
        """Builds it at the first call, since a match does without."""
        if self._opponent is None:
            name = "random" if self._settings.opponent == "auto" else self._settings.opponent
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

    def play(
        self, episode: int, watch: Callable[[int, int], None] | None = None, on_step: Callable[[], None] | None = None
    ) -> Episode:
        opening = self.table().opening_for(self.player, self.opponent())
        return self._episode_against_opponent(episode, opening, partial(watch, episode) if watch else None)

    def play_all(self, numbers: range, should_stop: Callable[[], bool] = lambda: False) -> list[Episode]:
        opening = self.table().opening_for(self.player, self.opponent())
        played = [self._episode_against_opponent(number, opening) for number in numbers if not should_stop()]
        if len(played) < len(numbers):
            raise Stopped
        return played

    def duel(self, one: Player, other: Player, deals: int, should_stop: Callable[[], bool]) -> list[float]:
        """Gives the first one's mean score for each deal, over all seats. Equal players have a mean of a half."""
        table, scores = self.table(), []
        opening = table.opening_for(one, other)

        def mean_score(deal: int, player: Player, others: Player) -> float:
            numbers = range(deal * table.seats, (deal + 1) * table.seats)
            games = (table.play_against(number, player, others, opening) for number in numbers)
            return float(np.mean([game.score_of(seat) for seat, game in games]))

        for deal in range(deals):
            if should_stop():
                raise Stopped
            own = mean_score(deal, one, other)
            # One against several wins less often, so there the other takes its turn at being alone.
            scores.append(own if table.seats == 2 else (1 + own - mean_score(deal, other, one)) / 2)
        return scores

    def _episode_against_opponent(
        self, number: int, opening: int, watch: Callable[[int], None] | None = None
    ) -> Episode:
        seat, game = self._table.play_against(number, self.player, self.opponent(), opening, watch)
        score = game.score_of(seat)
        info = {"success": float(score == 1), **game.info}
        return Episode(
            float(game.returns[seat]), game.moves, not game.is_over, info, game.has_terminated, None, not score
        )
