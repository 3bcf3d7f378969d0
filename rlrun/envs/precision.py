"""Finds an input whose changes are lost when it is stored as float32, as those of a Unix time are."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from rlrun.envs.random_play import advance, choose_at_random
from rlrun.envs.registry import open_vector_env
from rlrun.envs.task import Task
from rlrun.errors import ConfigError
from rlrun.records import Array
from rlrun.spaces.observations import ObservationSpec, Part

_STEPS = 60
_FEWEST_CHANGES = 5
_LEAST_CHANGE = 1e-4  # A smaller one may be a simulation's own rounding.
_LEAST_SIZE = 512  # Below this, float32 keeps such changes.

Seen = dict[Part, list[Array]]


class _Recorded(ObservationSpec, frozen=True):
    """Also lists the values of each part that come in a type that float32 cannot hold."""

    seen: Any = None

    def writer(self) -> Callable[[Any, Array], None]:
        write = super().writer()

        def write_and_list(obs: Any, row: Array) -> None:
            write(obs, row)
            for part in self.parts:
                if part.is_measure and not np.can_cast((values := np.array(part.pick(obs))).dtype, np.float32):
                    self.seen[part].append(values.ravel())

        return write_and_list


def precision_error(task: Task) -> ConfigError | None:
    """Plays at random in lane 0's copy, and stops at once unless an input is both large and of a wide type."""
    if not any(part.is_measure for member in task.spec.members for part in member.observation.parts):
        return None
    each: list[Seen] = [defaultdict(list) for _ in task.spec.members]
    recorded = [
        replace(member, observation=_Recorded(member.observation.parts, member.observation.one_hot, seen))
        for member, seen in zip(task.spec.members, each, strict=True)
    ]
    spec = replace(task.spec, team=tuple(recorded))
    spec = spec if task.spec.team else replace(task.spec, observation=recorded[0].observation)
    envs = open_vector_env(dataclasses.replace(task.first_lane(), spec=spec), 1, 0, "precision")
    envs.restart({0: 0})
    if not any(np.abs(rows, dtype=np.float64).max() >= _LEAST_SIZE for seen in each for rows in seen.values()):
        return None
    random = np.random.default_rng(0)
    for _ in range(_STEPS):
        choose_at_random(envs, random)
        envs.step(0)
        advance(envs)
    for part, rows in (pair for seen in each for pair in seen.items()):
        for entry in np.flatnonzero(_loses_changes(np.array(rows))).tolist():
            problem = f"{part.entry_name(entry)} is near {rows[0][entry]:.6g}, where storing it as float32 loses its"
            remedy = "subtract a fixed offset in the environment, or leave that input out"
            return ConfigError(task.config.name_key, f"{problem} changes from step to step; {remedy}")
    return None


def _loses_changes(values: Array) -> Array:
    """Marks the columns in which most changes come out wrong by over a quarter."""
    exact = values.astype(np.int64) if values.dtype.kind in "iu" else values.astype(np.float64)
    changes = np.diff(exact, axis=0).astype(np.float64)
    stored = np.diff(values.astype(np.float32).astype(np.float64), axis=0)
    counts = np.abs(changes) >= _LEAST_CHANGE
    lost = np.sum(counts & (np.abs(stored - changes) > np.abs(changes) / 4), axis=0)
    return np.asarray((lost >= _FEWEST_CHANGES) & (2 * lost > counts.sum(axis=0)))
