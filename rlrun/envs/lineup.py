"""Which agents are on which side, and who plays the sides that do not learn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from random import Random
from typing import Any

import numpy as np
from msgspec.structs import replace

from rlrun.config.schema import EnvConfig
from rlrun.envs.reading.spaces import Bounds
from rlrun.errors import ConfigError
from rlrun.records import Array
from rlrun.spaces.task import Member, TaskSpec


class SidePlayer(ABC):
    """Chooses for the agents of one side, in one lane. Its choices follow from the episode's seed."""

    def begin(self, seed: int) -> None:
        """Is called at each episode's start."""
        return

    def forget(self, member: Member) -> None:
        """Is called for each step in which the agent does not act."""
        return

    @abstractmethod
    def choose(self, member: Member, obs: Any, mask: Any, legal: Array) -> Any:
        """`obs`, `mask` and the result are in the environment's own form. `legal` is the mask as rlrun reads it."""


MakePlayer = Callable[[], SidePlayer]
"""It is pickled for workers."""


class RandomSide(SidePlayer):
    def begin(self, seed: int) -> None:
        self._dice = Random(seed)

    def choose(self, member: Member, obs: Any, mask: Any, legal: Array) -> Any:
        space = member.action
        choices = [self._dice.choice(np.flatnonzero(legal[branch]).tolist()) for branch in space.branches]
        return space.decode(choices if space.branched else choices[0])


@dataclass(frozen=True)
class Lineup:
    """All agents of an environment with `env.sides`. An agent's place is its index among them."""

    members: tuple[Member, ...]
    gives_masks: tuple[bool, ...]
    state_width: int
    places: dict[str, tuple[int, ...]]
    """Each side's agents."""
    bounds: dict[str, Bounds]
    patterns: dict[str, tuple[str, ...]]
    players: Mapping[str, MakePlayer] = field(default_factory=dict)
    """The sides that are played from within the environment."""

    def spec_of(self, places: Sequence[int], side: str = "") -> TaskSpec:
        """Describes these agents as a team. One agent alone has no mixer, and so needs no global state."""
        spec = TaskSpec.of_team([self.members[place] for place in places], self.state_width * (len(places) > 1))
        gives_masks = tuple(self.gives_masks[place] for place in places)
        return replace(
            spec, gives_masks=gives_masks, side=side, places=tuple(places), patterns=self.patterns.get(side, ())
        )


def places_of_sides(config: EnvConfig, names: list[str]) -> dict[str, tuple[int, ...]]:
    """Applies `env.sides` to the agents' names. Each agent must be on exactly one side."""
    listed = f"the agents are {', '.join(names)}"
    side_of: dict[int, str] = {}
    for side in config.sides:
        for pattern in _entries(config, side):
            if not (found := _matching(pattern, names)):
                raise ConfigError(f"env.sides.{side}", f"{pattern!r} matches no agent; {listed}")
            for place in found:
                if side_of.setdefault(place, side) != side:
                    problem = f"agent {names[place]} is on the side {side_of[place]} too; give each agent one side"
                    raise ConfigError(f"env.sides.{side}", problem)
    if left_out := [name for place, name in enumerate(names) if place not in side_of]:
        raise ConfigError("env.sides", f"no side has the agent {', '.join(left_out)}; give each agent one side")
    return {side: tuple(sorted(place for place in side_of if side_of[place] == side)) for side in config.sides}


def patterns_of_sides(config: EnvConfig) -> dict[str, tuple[str, ...]]:
    """Gives each side's names and patterns, without its indices."""
    return {side: tuple(one for one in _entries(config, side) if isinstance(one, str)) for side in config.sides}


def _entries(config: EnvConfig, side: str) -> tuple[int | str, ...]:
    entries = config.sides[side]
    return entries if isinstance(entries, tuple) else (entries,)


def _matching(pattern: int | str, names: list[str]) -> list[int]:
    """A number is an index. A name that stands in the list as it is written is no pattern."""
    if isinstance(pattern, int):
        return [pattern] if 0 <= pattern < len(names) else []
    if pattern in names:
        return [names.index(pattern)]
    return [place for place, name in enumerate(names) if fnmatchcase(name, pattern)]
