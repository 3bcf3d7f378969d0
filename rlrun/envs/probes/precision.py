"""Finds an input whose changes are lost when it is stored as float32, as those of a Unix time are."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import astuple, replace

from rlrun.envs.probes.random_play import random_steps
from rlrun.envs.registry import open_vector_env
from rlrun.envs.task import Task
from rlrun.errors import ConfigError, RunError
from rlrun.records import Array
from rlrun.spaces.observations import ObservationSpec, Part

_STEPS = 60
_FEWEST_CHANGES = 5
_LEAST_CHANGE = 1e-4  # A smaller one may be a simulation's own rounding.
_LEAST_SIZE = 512  # Below this, float32 keeps such changes.
_LOSS = (
    "where storing it as float32 loses its changes from step to step; "
    "subtract a fixed offset in the environment, or leave that input out"
)


class _Compared(ObservationSpec, frozen=True):
    """Its writer compares what it is given with what is stored. It may run in a worker, so it reports by raising."""

    def writer(self) -> Callable[[Any, Array], None]:
        write = super().writer()
        seen: dict[Part, list[Array]] = {part: [] for part in self.parts if part.is_measure}

        def write_and_compare(obs: Any, row: Array) -> None:
            write(obs, row)
            for part, rows in seen.items():
                rows.append(np.array(part.pick(obs)).ravel())
                for entry in np.flatnonzero(_loses_changes(np.array(rows))).tolist() if len(rows) == _STEPS else ():
                    raise ValueError(f"{part.entry_name(entry)} is near {rows[0][entry]:.6g}, {_LOSS}")

        return write_and_compare


def precision_error(task: Task) -> ConfigError | None:
    """Plays at random in lane 0's copy, and stops at once unless an input is large."""
    spec = task.spec
    spans = [span for part, span in spec.observation.spans() if part.is_measure]
    if not spans:
        return None
    members = [replace(one, observation=_Compared(*astuple(one.observation))) for one in spec.members]
    spec = replace(spec, team=tuple(members)) if spec.team else replace(spec, observation=members[0].observation)
    envs = open_vector_env(dataclasses.replace(task.first_lane(), spec=spec), 1, 0, "precision")
    envs.restart({0: 0})
    if not any(
        (np.abs(envs.rollout.obs[0, 0, :, span].copy().view(np.float32)) >= _LEAST_SIZE).any() for span in spans
    ):
        return None
    try:
        for _ in random_steps(envs, _STEPS * len(members) // spec.agents):
            pass
    except RunError as error:
        if not (found := re.search(f"the observation.*{_LOSS}", str(error))):
            raise
        return ConfigError(task.config.name_key, found[0])
    return None


def _loses_changes(values: Array) -> Array:
    """Marks the columns in which most changes come out wrong by over a quarter."""
    exact = values.astype(np.int64) if values.dtype.kind in "iu" else values.astype(np.float64)
    changes = np.diff(exact, axis=0).astype(np.float64)
    stored = np.diff(values.astype(np.float32).astype(np.float64), axis=0)
    counts = np.abs(changes) >= _LEAST_CHANGE
    lost = np.sum(counts & (np.abs(stored - changes) > np.abs(changes) / 4), axis=0)
    return np.asarray((lost >= _FEWEST_CHANGES) & (2 * lost > counts.sum(axis=0)))
