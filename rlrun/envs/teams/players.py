"""Applies `env.played_by`: finds a player for each side that it names."""

import dataclasses
import reprlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rlrun.config.opponents import kind_of
from rlrun.config.references import load_reference
from rlrun.envs.lineup import MakePlayer, RandomSide, SidePlayer
from rlrun.envs.task import Task
from rlrun.errors import ConfigError, blaming
from rlrun.records import Array
from rlrun.spaces.task import Member

LoadSide = Callable[[str, str, Task, str], MakePlayer]
"""Takes a run or a weights file, the setting that names it, the task and a side. Policies lie in a higher layer."""


class ScriptedSide(SidePlayer):
    """A user's function. Actions that branch go to the environment unchecked, and continuous ones have no mask."""

    def __init__(self, reference: str, key: str) -> None:
        self._reference = reference
        self._function = load_reference(reference, key)

    def choose(self, member: Member, obs: Any, mask: Any, legal: Array) -> Any:
        space = member.action
        with blaming(self._reference):
            action = self._function(obs, None if space.bins else legal.copy())
        if action is None or not space.branched:
            if action is None or (index := space.index_of(action)) is None or not legal[index]:
                allowed = space.describe() if space.branched else reprlib.repr(_legal_actions(member, legal))
                problem = f"{self._reference} returned {action!r} for agent {member.name}"
                raise ValueError(f"{problem}, and the legal actions are {allowed}")
            return space.decode(index)
        return action


def _legal_actions(member: Member, legal: Array) -> list[Any]:
    return [member.action.decode(index) for index in np.flatnonzero(legal)]


def player_named(name: str, key: str, task: Task, side: str, load_side: LoadSide | None) -> MakePlayer:
    """`key` is the setting or the argument that gave the name."""
    if kind_of(name) == "random":
        return RandomSide
    if kind_of(name) == "function":
        load_reference(name, key)  # A faulty name is reported before anything plays.
        return partial(ScriptedSide, name, key)
    if load_side is None:
        raise ConfigError(key, "cannot be a run here; give `random` or module:function")
    return load_side(name, key, task, side)


def with_players(task: Task, load_side: LoadSide | None) -> Task:
    if not task.lineup:
        return task
    named = {side: name for side, name in task.config.played_by.items() if name}
    players = {side: player_named(name, f"env.played_by.{side}", task, side, load_side) for side, name in named.items()}
    return dataclasses.replace(task, lineup=dataclasses.replace(task.lineup, players=players))
