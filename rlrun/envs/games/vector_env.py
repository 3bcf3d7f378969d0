"""The vector environment for turn-based games, which steps a `Game` of any convention in each lane."""

import dataclasses
import math
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from rlrun.config.schema import EnvConfig
from rlrun.envs.conventions import ConventionError
from rlrun.envs.games.aec import AecGame
from rlrun.envs.games.game import Game, Move, Turn
from rlrun.envs.games.open_spiel import PREFIX, OpenSpielGame
from rlrun.envs.reading.masks import find_mask
from rlrun.envs.task import Task, ambiguous_masks
from rlrun.envs.vector_env import AdapterVectorEnv, LaneRows, VectorEnvSetup
from rlrun.errors import ConfigError
from rlrun.records import NOBODY, Array
from rlrun.spaces.task import Member, TaskSpec

_PICTURE_FROM = 36  # An array with a shorter side is a board. It is read flat, since each square matters.


def make_game(config: EnvConfig, render_mode: str | None = None) -> Game:
    return (OpenSpielGame if config.name.startswith(PREFIX) else AecGame)(config, render_mode)


def inspect_game(config: EnvConfig, game: Game, with_state: bool) -> Task:
    try:
        first = game.reset(0)
        members = list(map(_with_flat_boards, game.members()))
    except ConventionError as error:
        raise ConfigError(config.name_key, f"{config.name} is no turn-based game: {error}") from None
    if len(members) < 2:
        remedy = "set `api: gymnasium`" if game.is_stock else "write it as a gymnasium.Env, with `api: gymnasium`"
        raise ConfigError(config.name_key, f"{config.name} has one player, and self-play needs two or more; {remedy}")
    if any(member.action.branched for member in members):
        problem = "are continuous" if any(member.action.bins for member in members) else "have too many combinations"
        raise ConfigError(config.name_key, f"its actions {problem}, and a game's moves must be one Discrete")
    found = find_mask(config, game.env, members[first.player].action, first.mask, game.agent_key(first.player))
    gives_masks = (bool(found.source) or first.mask is not None,) * len(members)
    spec = replace(TaskSpec.of_team(members, 0), takes_turns=True, gives_masks=gives_masks)
    refusals = ambiguous_masks(config, [members[first.player]], [found.mask if found.source else first.mask])
    task = game.task(spec, members, tuple(refusals)).with_mask(found)
    suits_negamax = len(members) == 2 and game.suits_negamax
    return dataclasses.replace(task, suits_negamax=suits_negamax, hides_nothing=game.hides_nothing)


def _with_flat_boards(member: Member) -> Member:
    parts = tuple(
        replace(part, is_frame=False, scale=1.0) if part.is_frame and sorted(part.shape)[-2] < _PICTURE_FROM else part
        for part in member.observation.parts
    )
    return replace(member, observation=replace(member.observation, parts=parts))


class GameVectorEnv(AdapterVectorEnv):
    """The rollout's one agent is whoever has the turn. `turns` holds each lane's turn, in the game's own form."""

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        self.turns = [Turn(NOBODY, None, None)] * self.count
        self._terminated = [[False] * len(self._members) for _ in range(self.count)]
        self._player: Any = self.rollout.player

    @property
    def game(self) -> Game:
        """The game in lane 0."""
        game: Game = self._copies[0].env
        return game

    @property
    def game_seed(self) -> int:
        """The seed that lane 0's present game began with."""
        return self._seed_for(0, self._episodes[0])

    def restart(self, episodes: dict[int, int]) -> None:
        super().restart(episodes)
        for lane in episodes:
            self._player[0, lane] = self.turns[lane].player

    def step(self, t: int) -> None:
        for lane in range(self.count):
            if self._located(self._record_move, lane, t):
                self._end_episode(t, lane)
            self._player[t + 1, lane, 0] = self.turns[lane].player

    def replay_action(self, lane: int, action: Array) -> bool:
        move = self._located(self._move, lane, action.item(), self._rows[0][lane], self._final_rows[0][lane])
        self._player[0, lane] = self.turns[lane].player
        return not move.ended

    def _reset_copy(self, lane: int, seed: int, rows: LaneRows) -> None:
        copy = self._copies[lane]
        self._terminated[lane] = [False] * len(self._members)
        self._begin_turn(lane, self._with_mask(lane, copy.reset(partial(copy.env.reset, seed), seed)), rows)

    def _record_move(self, lane: int, t: int) -> bool:
        out: Any = self.rollout
        mover = self.turns[lane].player
        rows = (self._rows[t + 1][lane], self._final_rows[t][lane])
        move = self._move(lane, out.action.item(t, lane, 0), *rows)
        out.reward[t, lane, 0] = move.rewards[mover]
        out.terminal[t, lane, 0] = move.ended and not move.next and move.terminal[mover]
        out.player_reward[t, lane] = move.rewards
        out.player_terminal[t, lane] = move.terminal
        if move.ended:
            out.final_player[t, lane] = move.next.player if move.next else NOBODY
        self._record_end(t, lane, move.ended, move.infos)
        return move.ended

    def _move(self, lane: int, action: int, rows: LaneRows, final_rows: LaneRows) -> Move:
        """Moves under the step limit. After an end, `next` is a turn only if its value can be estimated.

        A player may still be paid after it has terminated, so `terminal` names it only when the game ends.
        """
        self._episode_steps[lane] += 1
        move: Move = self._copies[lane].step(self._decoders[self.turns[lane].player](action))
        if not math.isfinite(sum(move.rewards)):
            raise ConventionError("rewards", str(move.rewards), "finite numbers")
        if any(move.terminal):
            self._terminated[lane] = list(map(max, self._terminated[lane], move.terminal))
            move = move._replace(terminal=[False] * len(self._members))
        turn = move.next and self._with_mask(lane, move.next)
        if not (move.ended or self._episode_steps[lane] == self.task.step_limit):
            assert turn
            self._begin_turn(lane, turn, rows)
            return move
        if not (turn and self._write(turn, final_rows)):
            final_rows[0][...] = 0
            final_rows[1][...] = True
            turn = None
        return move._replace(next=turn, terminal=self._terminated[lane], ended=True)

    def _with_mask(self, lane: int, turn: Turn) -> Turn:
        return turn._replace(mask=self._mask_of(lane, turn.player, turn.mask)) if self._mask_readers else turn

    def _begin_turn(self, lane: int, turn: Turn, rows: LaneRows) -> None:
        self.turns[lane] = turn
        if not self._write(turn, rows):
            problem = "has the turn and no legal action; end the game there, skip the turn, or allow a pass"
            raise ValueError(f"player {self._members[turn.player].name} {problem}")

    def _write(self, turn: Turn, rows: LaneRows) -> bool:
        """Writes the turn's observation and mask. Gives whether the player has a legal action."""
        obs, legal, _, _ = rows
        member = self._members[turn.player]
        write, width = self._writers[turn.player]
        if width < len(obs) or member.action.count < len(legal):
            obs[...] = legal[...] = 0
            obs = obs[:width]
            legal = legal[: member.action.count]
        try:
            write(turn.obs, obs)
            self._write_mask(turn.player, turn.mask, legal)
        except (TypeError, ValueError) as error:
            raise ValueError(f"player {member.name}: {error}") from None
        if turn.mask is None:
            legal[...] = True
        if self._pickable:
            legal &= obs[self._pickable] != 0
        return bool(np.count_nonzero(legal))
