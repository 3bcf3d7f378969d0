"""Finds the agent that a caller of a policy names."""

from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from rlrun.networks.network import Network
from rlrun.policy.policy import AgentId
from rlrun.spaces.task import TaskSpec


class Caller(NamedTuple):
    member: int
    """The member of the trained team whose spaces and network apply."""
    key: int | str
    """Names the agent's own history. It is `member`, unless the agent was not in training."""


def find_caller(network: Network, agent: AgentId) -> Caller:
    """A network that is not told who acts takes any name or number, and needs one only to keep histories apart."""
    task = network.task
    if network.config.agent_index:
        if (member := _member_index(task, agent)) is None:
            raise _no_such_agent(task, agent)
        return Caller(member, member)
    if agent is None and network.history_keys and len(task.members) > 1:
        raise ValueError(f"give `agent`, as any name or number: with {network.history_keys[0]}, each has its own past")
    # Where names are numbers, a number is read as a name. Otherwise two agents could come to share a history.
    has_numbers = any(member.name.isdigit() for member in task.members)
    member = _member_index(task, str(agent) if has_numbers and agent is not None else agent)
    return Caller(0, str(agent)) if member is None else Caller(member, member)


def find_side(network: Network, agent: AgentId) -> int:
    """Gives the index of the agent's side. Without `network.agent_index`, a new name goes by `env.sides`' patterns."""
    task = network.task
    if (member := _member_index(task, agent)) is not None:
        return next(index for index, side in enumerate(task.sides) if task.places[member] in side.places)
    if network.config.agent_index:
        raise _no_such_agent(task, agent)
    for index, side in enumerate(task.sides):
        if any(fnmatchcase(str(agent), pattern) for pattern in side.patterns):
            return index
    remedy = f"call policy.sides[SIDE] with one of {[side.side for side in task.sides]}"
    raise ValueError(f"agent {agent!r} was not in training, and fits no pattern of env.sides; {remedy}")


def _member_index(task: TaskSpec, agent: AgentId) -> int | None:
    """With sides, a number counts among all agents of the environment."""
    names = [member.name for member in task.members]
    places = task.places or range(len(names))
    if agent is None and len(names) == 1:
        return 0
    if isinstance(agent, int | np.integer) and int(agent) in places:
        return places.index(int(agent))
    return names.index(str(agent)) if str(agent) in names else None


def _no_such_agent(task: TaskSpec, agent: AgentId) -> ValueError:
    names = [member.name for member in task.members]
    numbers = f"one of {sorted(task.places)}" if task.places else "a number from 0"
    problem = f"there is no agent {agent!r}: give `agent` as {numbers}, or as one of {names}"
    is_new = agent is not None and task.agents > 1
    return ValueError(problem + "; for other agents, train with `network.agent_index: false`" * is_new)
