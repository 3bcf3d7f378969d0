"""Applies `network.sets` and `network.picks_from` to a task's spaces."""

import dataclasses

from msgspec.structs import replace

from rlrun.config.schema import NetworkConfig
from rlrun.envs.task import Task
from rlrun.errors import ConfigError
from rlrun.spaces.observations import ObservationSpec, Part
from rlrun.spaces.sets import MAX_ROWS, Rows
from rlrun.spaces.task import Member

_SETS, _PICKS = "network.sets", "network.picks_from"


def with_sets(task: Task, network: NetworkConfig) -> Task:
    """A Sequence keeps room for `MAX_ROWS`, unless the actions pick from it. Training narrows that later.

    Where several sides learn, it is applied to each one's own task.
    """
    if task.spec.sides or not (network.sets or network.picks_from or task.spec.observation.sets):
        return task
    spec = task.spec.with_members(lambda member: _member_with_sets(member, network))
    if spec.observation.kind == "frames":
        remedy = "list the Box in network.sets if it holds rows, or leave one of them out with env.wrappers"
        raise ConfigError(task.config.name_key, f"its observation has both a set and an image; {remedy}")
    if network.picks_from:  # Absent rows are illegal, so the rollouts hold masks even if the environment gives none.
        spec = replace(spec, masked=True, gives_masks=spec.gives_masks or (spec.masked,))
    bounds = {path: own for path, own in task.bounds.items() if path not in spec.rooms}
    return dataclasses.replace(task, spec=spec, bounds=bounds)


def _member_with_sets(member: Member, network: NetworkConfig) -> Member:
    names = network.sets if isinstance(network.sets, tuple) else [network.sets] if network.sets else []
    observation = member.observation
    for name in names:
        observation = _with_part(observation, _as_set(_part_named(observation, name, _SETS), _SETS))
    if network.picks_from:
        part = _as_set(_part_named(observation, network.picks_from, _PICKS), _PICKS)
        observation = _with_part(observation, _as_picked(part, member))
    return replace(member, observation=observation)


def _with_part(observation: ObservationSpec, new: Part) -> ObservationSpec:
    return replace(observation, parts=tuple(new if part.path == new.path else part for part in observation.parts))


def _part_named(observation: ObservationSpec, name: bool | int | str, key: str) -> Part:
    """`true` names the only part, or else the only set."""
    parts = {".".join(map(str, part.path)): part for part in observation.parts}
    if name is True and len(only := observation.sets or observation.parts) == 1:
        return only[0]
    if name is not True and str(name) in parts:
        return parts[str(name)]
    choices = "it has no parts, so write `true`" if "" in parts else f"its parts are {', '.join(parts)}"
    problem = "must name a part of the observation" if name is True else f"the observation has no part {name!r}"
    raise ConfigError(key, f"{problem}; {choices}")


def _as_set(part: Part, key: str) -> Part:
    if part.rows:
        return part
    if part.sizes or len(part.shape) != 2:
        raise ConfigError(key, f"{part.name} has shape {part.shape}, and a set is a Box of two axes: rows and numbers")
    if part.shape[0] > MAX_ROWS:
        raise ConfigError(key, f"{part.name} has {part.shape[0]:,} rows, and the limit is {MAX_ROWS:,}")
    room = max(part.shape[0], 1)  # An agent that is alone sees a Box of no rows.
    return Part(part.path, (room, part.shape[1]), part.dtype, rows=Rows("box"))


def _as_picked(part: Part, member: Member) -> Part:
    assert part.rows
    action = member.action
    if action.shape:
        raise ConfigError(_PICKS, "needs Discrete actions, of which action i picks row i")
    if action.count > MAX_ROWS:
        raise ConfigError(_PICKS, f"the actions pick from {action.count:,} rows, and the limit is {MAX_ROWS:,}")
    if part.rows.form == "box" and part.shape[0] != action.count:
        remedy = "give any other action, such as waiting, a row of its own"
        raise ConfigError(_PICKS, f"{part.name} has {part.shape[0]} rows for {action.count} actions; {remedy}")
    return replace(part.with_room(action.count), rows=replace(part.rows, is_picked=True))
