"""One `match` command in a team game with sides: each player takes each side in turn."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlrun.config.opponents import SIDE_FORMS, can_play_a_side, kind_of
from rlrun.config.schema import Config, LogConfig
from rlrun.envs.calls import EnvCall
from rlrun.envs.lineup import MakePlayer, RandomSide
from rlrun.envs.registry import open_vector_env
from rlrun.envs.task import Task
from rlrun.envs.teams.players import player_named
from rlrun.errors import ConfigError, RunError, UserError
from rlrun.evaluation.build import evaluator_of_weights
from rlrun.evaluation.games.match import interval_by_deals
from rlrun.evaluation.trained import SideWeights, load_side, read_opponent, weights_for_side
from rlrun.records import Array, Listener, MatchResult, Notice

Players = dict[str, MakePlayer]
"""By side."""


class Entrant(NamedTuple):
    key: str
    name: str
    skill: float


@dataclass
class Arena:
    """Plays the same episodes with any players. `stage` and `calls` are the state of the run's curriculum."""

    task: Task
    seed: int
    longest_episode: int
    stage: int
    calls: list[EnvCall]

    def __post_init__(self) -> None:
        self._played: list[tuple[Players, Array]] = []

    def returns(self, players: Players, episodes: int) -> Array:
        """Gives `[episodes, sides]`."""
        for earlier, returns in self._played:
            if earlier == players:
                return returns
        assert self.task.lineup
        task = replace(self.task, lineup=replace(self.task.lineup, players=players)).logging(LogConfig())
        envs = open_vector_env(task, 1, self.seed, "match")
        envs.stage = self.stage
        if self.calls:
            envs.restart({0: 0})
            envs.call(self.calls, [0])
        returns = np.zeros((episodes, len(players)))
        for episode in range(episodes):
            envs.restart({0: episode})
            for _ in range(self.longest_episode):
                envs.step(0)
                if envs.rollout.episode_end.item():
                    break
            returns[episode] = np.asarray(envs.rollout.info)[0, 0]
        if not np.isfinite(returns).all():
            raise RunError(f"{task.config.name} paid a reward that is not finite")
        self._played.append((players, returns))
        return returns


def run_sides_match(
    config: Config, weights: Path, a: Entrant, b: Entrant, games: int, seed: int, listener: Listener
) -> MatchResult:
    """The game is the one that the run of `weights` is evaluated in."""
    with ExitStack() as closers:
        evaluator = evaluator_of_weights(config, weights, seed, "match", closers, listener)
        arena = Arena(evaluator.task, seed, evaluator.horizon, evaluator.stage, evaluator.calls)
        return _match(arena, a, b, games, listener)


def _match(arena: Arena, a: Entrant, b: Entrant, games: int, listener: Listener) -> MatchResult:
    """A wins a game if it earns more on its side than B does in its place, in the same episode."""
    sides = list(arena.task.config.sides)
    ours = _players_of(a, arena.task)
    theirs = ours if b.name == "self" else _players_of(b, arena.task)
    turns = [side for side in ours if set(sides) - {side} <= theirs.keys()]
    if not turns:
        found = f"A can play {', '.join(ours) or 'no side'}, and B {', '.join(theirs) or 'no side'}"
        raise UserError(f"A needs a side, and B all the others: {found}")
    episodes = -(-games // len(turns))
    earned, rival = np.zeros((2, episodes, len(turns)))
    for turn, side in enumerate(turns):
        others = {other: theirs[other] for other in sides if other != side}
        swapped = {other: ours.get(other, player) for other, player in others.items()}
        if lacking := [other for other in others if other not in ours]:
            listener(Notice(f"A has not learned {', '.join(lacking)}, so as {side} B meets itself there"))
        if side not in theirs:
            listener(Notice(f"B has not learned {side}, so A is compared with random play there"))
        column = sides.index(side)
        earned[:, turn] = arena.returns(others | {side: ours[side]}, episodes)[:, column]
        rival[:, turn] = arena.returns(swapped | {side: theirs.get(side, RandomSide)}, episodes)[:, column]
    return _result(a.name, b.name, turns, earned, rival)


def _players_of(entrant: Entrant, task: Task) -> Players:
    """Gives a player for each side that the entrant can play. A run plays those that it has learned."""
    key, name, skill = entrant
    if not can_play_a_side(name):
        raise ConfigError(key, f"got {name!r}; expected {SIDE_FORMS}")
    sides = list(task.config.sides)
    if kind_of(name) == "weights":
        saved, _ = read_opponent(name, key)
        sides = [side for side in sides if weights_for_side(saved, task, side)]
    players = {side: player_named(name, key, task, side, load_side) for side in sides}
    for player in players.values():
        if isinstance(player, SideWeights):
            player.skill = skill
    return players


def _result(a: str, b: str, sides: list[str], earned: Array, rival: Array) -> MatchResult:
    """The arrays are `[episodes, sides]`. Only the sign of a lead counts, since the sides' rewards differ in size."""
    scores = np.where(np.isclose(earned, rival, atol=0), 0.5, earned > rival).ravel()
    wins, draws, losses = (int(np.count_nonzero(scores == score)) for score in (1, 0.5, 0))
    return MatchResult(
        a,
        b,
        len(scores),
        wins,
        draws,
        losses,
        score=float(scores.mean()),
        ci=np.clip(interval_by_deals(scores, len(sides)) or [0.0, 1.0], 0, 1).tolist(),
        by_seat=[],
        mean_return=float(earned.mean()),
        opening=0,
        return_ci=interval_by_deals(earned.ravel(), len(sides)),
        scored_by="sides",
        side_returns=dict(zip(sides, earned.mean(axis=0).tolist(), strict=True)),
        rival_returns=dict(zip(sides, rival.mean(axis=0).tolist(), strict=True)),
    )
