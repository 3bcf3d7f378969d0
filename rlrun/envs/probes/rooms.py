"""Settles `network.max_rows`: for how many rows of each Sequence a stored observation has room."""

import numpy as np
from msgspec.structs import replace

from rlrun.config.schema import Config
from rlrun.envs.probes.random_play import random_steps
from rlrun.envs.registry import open_vector_env
from rlrun.envs.sets import with_sets
from rlrun.envs.task import Task
from rlrun.spaces.sets import MAX_ROWS
from rlrun.spaces.task import TaskSpec

LEAST_ROOM = 128
_HEADROOM = 4
_WATCHED_STEPS = 100


def with_rooms(config: Config, task: Task) -> Task:
    """`auto` follows the most rows in some random play. The seed is fixed, so all runs agree."""
    observation = task.spec.observation
    if not observation.sequences:
        return task
    if (rows := config.network.max_rows) != "auto":
        return task.with_sequence_rooms(dict.fromkeys(task.spec.rooms, rows))
    envs = open_vector_env(task.first_lane(), 1, 0, "rows")
    envs.restart({0: 0})
    rooms = dict.fromkeys(task.spec.rooms, LEAST_ROOM)
    sets = observation.set_spans()
    for rollout in random_steps(envs, _WATCHED_STEPS):
        for part, span in sets:
            seen = np.count_nonzero(rollout.obs[..., span][..., : part.shape[0]], axis=-1).max()
            rooms[part.path] = max(rooms[part.path], min(_HEADROOM * int(seen), MAX_ROWS))
    return task.with_sequence_rooms(rooms)


def with_new_rooms(config: Config, task: Task, trained: TaskSpec) -> TaskSpec:
    """Gives the task of inherited weights the rooms of a new run. They take sets of any size, and the replay is new."""
    if not task.spec.sides:
        return trained.with_rooms(with_rooms(config, task).spec.rooms)
    if trained.sides:
        return replace(trained, sides=tuple(with_new_rooms(config, task, side) for side in trained.sides))
    if trained.side not in config.env.learning_sides:
        return trained
    return with_new_rooms(config, with_sets(task.of_side(trained.side), config.network), trained)
