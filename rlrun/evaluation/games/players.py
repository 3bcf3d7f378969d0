"""The players that can be named: random play, a policy, a user's function, a live game's bot, and tree search."""

import reprlib
from contextlib import chdir
from itertools import compress
from numbers import Integral
from pathlib import Path

import numpy as np

from rlrun.actions.sets import best_legal
from rlrun.config.opponents import FORMS, NO_SEARCH, kind_of
from rlrun.config.references import load_reference
from rlrun.envs.task import Task, require_same_spaces
from rlrun.errors import ConfigError, RunError, UserError, blaming
from rlrun.evaluation.games.search import SearchPlayer
from rlrun.evaluation.games.table import Player, Position, RandomPlayer
from rlrun.evaluation.trained import read_opponent
from rlrun.networks.network import Network
from rlrun.policy.observing import ObservingPolicy
from rlrun.policy.weights import network_from, policy_of
from rlrun.records import Array


class PolicyPlayer(Player):
    """Plays as `rlrun.load` would, and at random with the chance `epsilon`. It draws from the position's dice.

    With `plays_likeliest` it draws nothing, and takes its likeliest move.
    """

    is_policy = True

    def __init__(
        self, network: Network, epsilon: float = 0.0, skill: float = 1.0, plays_likeliest: bool = False
    ) -> None:
        self.policy = policy_of(network, skill)
        self._plays_likeliest = plays_likeliest
        self._epsilon = epsilon

    def begin(self) -> None:
        self.policy.reset()

    def choose(self, position: Position) -> int:
        if self._epsilon and position.dice.random() < self._epsilon:
            self.follow(position, move := position.random_move())
            return move
        if self.policy.sampler.is_greedy:
            return self._act(position, position.legal)
        if self._plays_likeliest:
            self.follow(position, move := self._likeliest(position))
            return move
        return self._act(position, position.legal, position.dice.random())

    def follow(self, position: Position, move: int) -> None:
        """A mask of that one move lets the memory advance as if the policy had chosen it."""
        self._act(position, np.arange(len(position.legal)) == move)

    def _likeliest(self, position: Position) -> int:
        seat, obs, ids = position.turn
        values = self.policy.q_values(
            obs, agent=seat, actions=None if isinstance(self.policy, ObservingPolicy) else ids
        )
        return int(best_legal(values, position.legal[: len(values)]))

    def _act(self, position: Position, legal: Array, random: float | None = None) -> int:
        seat, obs, ids = position.turn
        if isinstance(self.policy, ObservingPolicy):
            return int(self.policy.choose(obs, legal, seat, random)[0])
        return int(ids.index(self.policy.act(obs, agent=seat, actions=compress(ids, legal), random=random)))


class FunctionPlayer(Player):
    def __init__(self, reference: str, key: str) -> None:
        self._reference = reference
        self._function = load_reference(reference, key)

    def choose(self, position: Position) -> int:
        seat, obs, ids = position.turn
        task = position.envs.task
        with blaming(self._reference), chdir(Path.cwd()):
            action = self._function(obs, list(ids) if task.id_lists else position.legal.copy())
        space = task.spec.members[seat].action
        if task.id_lists:
            index = ids.index(int(action)) if isinstance(action, Integral) and int(action) in ids else None
        else:
            index = space.index_of(action)
        if index is None or not position.legal[index]:
            legal = reprlib.repr(
                ids if task.id_lists else [space.decode(one) for one in np.flatnonzero(position.legal)]
            )
            where = f"at move {len(position.played.moves) + 1}"
            raise RunError(f"{self._reference} returned {action!r} {where}, and the legal actions are {legal}")
        return int(index)


class GamesOwnPlayer(Player):
    """The bot inside a live game."""

    def choose(self, position: Position) -> int:
        return int(position.envs.suggested_move(0))


def player_named(name: str, task: Task, key: str, cap: int) -> Player:
    """`key` is the setting or the argument that gave the name. A search stops its games after `cap` moves."""
    match kind_of(name):
        case "random":
            return RandomPlayer()
        case "game" if task.suggests_moves:
            return GamesOwnPlayer()
        case "game":
            problem = f"`game` needs a live game whose answers have Suggested, unlike {task.config.name}"
            raise ConfigError(key, f"{problem}; for a run of that name, write ./game")
        case "mcts" if task.id_lists:
            raise ConfigError(key, NO_SEARCH)
        case "mcts":
            return SearchPlayer(int(name.partition(":")[2]), cap)
        case "function":
            return FunctionPlayer(name, key)
        case "weights" if Path(name).exists():
            return PolicyPlayer(_network_in(name, task, key))
    raise ConfigError(key, f"got {name!r}; expected {FORMS}")


def _network_in(run_or_file: str, task: Task, key: str) -> Network:
    saved, trust = read_opponent(run_or_file, key)
    try:
        network = network_from(saved, trust)
    except UserError as error:
        raise ConfigError(key, str(error)) from None
    require_same_spaces(task.encoded_as(network.task), network.task, key)
    return network
