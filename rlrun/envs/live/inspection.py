"""Reads a live game's task from its first answers."""

from functools import partial

import numpy as np
from gymnasium import spaces
from msgspec.structs import replace

from rlrun.config.schema import EnvConfig
from rlrun.data.answers import RESET, Answer, missing, selecting
from rlrun.data.steps import LineFault, distinct_ids
from rlrun.envs.live.game import LiveGame, until_done
from rlrun.envs.reading.spaces import action_spec
from rlrun.envs.task import Task
from rlrun.errors import RunError
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.observations import ObservationSpec
from rlrun.spaces.task import TaskSpec


def inspect_live_game(config: EnvConfig, game: LiveGame, with_state: bool) -> Task:
    """The first answer has the state's width and the controls, and the second a turn-based game's players."""
    try:
        return until_done(partial(_task_of, config, game))
    except LineFault as fault:
        raise RunError(f"{config.name}, lane 0, at its start: {fault}{game.describe_exchange(0)}") from None


def _task_of(config: EnvConfig, game: LiveGame) -> Task:
    first = game.exchange([RESET % 0])[0]
    first.require_whole(follows_reset=True)
    if first.has_player:
        config = replace(config, api="turn-based")
    elif config.takes_turns:
        raise LineFault("Player is missing, and a turn-based game must say whose turn it is")
    if not first.actions:
        return _task_with_axes(config, first)
    players = _count_players(game, first) if config.takes_turns else 0
    return Task(
        config,
        TaskSpec.of_live_ids(len(first.state), players),
        config.max_episode_steps,
        suits_negamax=None if players == 2 else False,
        id_lists=IdLists(),
        suggests_moves=bool(first.raw_suggested),
    )


def _task_with_axes(config: EnvConfig, first: Answer) -> Task:
    if not (count := first.axes()):
        raise missing("Actions")
    if config.takes_turns:
        raise LineFault("Axes cannot apply to a turn-based game; list its moves as Actions")
    action = action_spec(spaces.Box(-1, 1, (count,), np.float32), config.name_key)
    return Task(config, TaskSpec(ObservationSpec.of_floats(len(first.state)), action, False), config.max_episode_steps)


def _count_players(game: LiveGame, first: Answer) -> int:
    distinct_ids(first.actions)  # A faulty id is not sent back.
    second = game.exchange([selecting(first.actions[0])])[0]
    second.require_whole(follows_reset=False)
    if not isinstance(second.reward, list) or len(second.reward) < 2:
        raise LineFault("Reward must be a list with an entry for each of two or more players")
    return len(second.reward)
