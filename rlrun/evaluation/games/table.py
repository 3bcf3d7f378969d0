"""Plays whole games, one at a time, with a player of any kind in each seat."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rlrun.envs.games.game import Turn
from rlrun.envs.games.vector_env import GameVectorEnv
from rlrun.envs.live.vector_env import LiveVectorEnv
from rlrun.records import Array
from rlrun.seeds import derive_key

OPENING = 2
TRIAL_GAMES, TRIAL_MOVES, OWN_TRIAL_GAMES = 100, 5000, 8  # the most, to find out how the seats are paid


@dataclass
class Played:
    """A game so far. `moves` are the actions' indices, and `info` has the keys of `log.info` that its end reported."""

    returns: Array
    moves: list[int] = field(default_factory=list)
    is_over: bool = False
    has_terminated: bool = False
    info: dict[str, float] = field(default_factory=dict)
    has_paid: bool = False

    @property
    def is_level(self) -> bool:
        return bool(np.allclose(self.returns, self.returns[0], atol=0))

    def score_of(self, seat: int) -> float:
        """Is 1 for a return above all others, a half for a shared best one, and else 0."""
        own, best_other = self.returns[seat], np.delete(self.returns, seat).max()
        return 0.5 if np.isclose(own, best_other, atol=0) else float(own > best_other)


@dataclass(frozen=True)
class Position:
    """What a player may look at. `dice` is the seat's own source of random numbers.

    In a live game, the turn's `mask` is the list of ids, and a move is a position in it.
    """

    envs: Any
    turn: Turn
    legal: Array
    played: Played
    dice: random.Random

    def random_move(self) -> int:
        return int(self.dice.choice(self.legal.nonzero()[0]))


class Player(ABC):
    """One object may have several seats of a game."""

    is_policy = False

    def begin(self) -> None:  # noqa: B027
        """Is called before each game."""

    @abstractmethod
    def choose(self, position: Position) -> int:
        """Gives the index of a legal action."""

    def follow(self, position: Position, move: int) -> None:  # noqa: B027
        """Is called in place of `choose` for a move of the opening, which is made for the player."""


class RandomPlayer(Player):
    def choose(self, position: Position) -> int:
        return position.random_move()


class Table:
    """`envs` has one lane and one time step. A game is stopped after `cap` moves."""

    def __init__(self, envs: GameVectorEnv | LiveVectorEnv, key: int, cap: int) -> None:
        self.envs: Any = envs
        self.seats = len(envs.task.spec.members)
        self._key = key
        self._cap = cap

    def play(
        self, deal: int, players: Sequence[Player], opening: int = 0, watch: Callable[[int], None] | None = None
    ) -> Played:
        """Games of the same `deal` have the same chance and the same `opening` of random moves.

        `watch` is called with the number of moves so far, while each position can be drawn.
        """
        envs = self.envs
        members = envs.task.spec.members
        played = Played(np.zeros(self.seats))
        rollout: Any = envs.rollout
        dice = [random.Random(derive_key(self._key, "seat", deal, seat)) for seat in range(self.seats)]
        envs.before_reset = (lambda: watch(len(played.moves))) if watch else None
        envs.restart({0: deal})
        for player in players:
            player.begin()
        while not played.is_over:
            if watch:
                watch(len(played.moves))
            if len(played.moves) == self._cap:
                break
            seat = (turn := envs.turns[0]).player
            legal = rollout.legal[min(len(played.moves), 1), 0, 0, : members[seat].action.count]
            position = Position(
                envs, turn, np.ones(len(turn.mask), bool) if envs.task.id_lists else legal, played, dice[seat]
            )
            if len(played.moves) < opening:
                players[seat].follow(position, move := position.random_move())
            else:
                move = players[seat].choose(position)
            played.moves.append(move)
            rollout.action[0, 0, 0] = move
            envs.step(0)
            played.returns += rollout.player_reward[0, 0]
            played.has_paid = played.has_paid or bool(np.count_nonzero(played.returns))
            played.is_over = rollout.episode_end.item()
            played.has_terminated = rollout.terminal.item()
        if played.is_over and rollout.info is not None:
            reported = zip(envs.task.info_keys, rollout.info[0, 0].tolist(), strict=True)
            played.info = {key: value for key, value in reported if not np.isnan(value)}
        return played

    def play_against(
        self, number: int, player: Player, others: Player, opening: int, watch: Callable[[int], None] | None = None
    ) -> tuple[int, Played]:
        """As the numbers count up, `player` gets each deal in each seat. Gives its seat and the game."""
        deal, seat = divmod(number, self.seats)
        return seat, self.play(deal, [player if own == seat else others for own in range(self.seats)], opening, watch)

    def opening_for(self, player: Player, others: Player) -> int:
        """Gives the number of random opening moves: some if two policies repeat one game, and else none."""
        if not (player.is_policy and others.is_policy):
            return 0
        games = (self.play_against(deal * self.seats, player, others, 0)[1] for deal in range(8))
        first = next(games)
        is_repeated = all(game.moves == first.moves and (game.returns == first.returns).all() for game in games)
        return OPENING * is_repeated

    def pays_alike(self, player: Player) -> bool:
        """Whether the game is cooperative. Random play may never earn anything, so a policy's own games count too."""
        if self._pays_random_play_alike is False:
            return False
        own = self._try_pay(player, OWN_TRIAL_GAMES) if player.is_policy else None
        return bool(self._pays_random_play_alike) if own is None else own

    @cached_property
    def _pays_random_play_alike(self) -> bool | None:
        return self._try_pay(RandomPlayer(), TRIAL_GAMES)

    def _try_pay(self, player: Player, games: int) -> bool | None:
        """Whether all seats had the same return in each game. Gives None if nobody was ever paid."""
        has_paid = False
        moves = 0
        for deal in range(games):
            if not (game := self.play(deal, [player] * self.seats)).is_level:
                return False
            has_paid = has_paid or game.has_paid
            if (moves := moves + len(game.moves)) > TRIAL_MOVES:
                break
        return has_paid or None
