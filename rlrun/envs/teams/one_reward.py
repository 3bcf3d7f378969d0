"""For the conventions in which a step may pay one reward to the whole team."""

import dataclasses
from typing import Any

import numpy as np
from msgspec.structs import replace

from rlrun.config.schema import EnvConfig
from rlrun.envs.conventions import ConventionError, described, numbers
from rlrun.envs.task import Task
from rlrun.envs.teams.team import Team
from rlrun.envs.teams.vector_env import inspect_team
from rlrun.errors import ConfigError
from rlrun.spaces.actions import ActionSpec


class OneRewardTeam(Team):
    """Gives each agent a copy of the team's one reward. A copy of the environment must keep to its first form."""

    pays_one_reward: bool | None = None

    def _rewards(self, value: Any, agents: int) -> list[float]:
        is_one = np.size(value) == 1 if isinstance(value, np.ndarray) else not _has_several(value)
        if self.pays_one_reward is None:
            self.pays_one_reward = is_one and agents > 1
        if self.pays_one_reward and not is_one:
            raise ConventionError("rewards", described(value), "one value for the team, as in the first step")
        paid: list[float] = numbers("rewards", value, agents, self.pays_one_reward or agents == 1).tolist()
        return paid


def inspect_one_reward_team(config: EnvConfig, team: OneRewardTeam, with_state: bool) -> Task:
    """Takes one step to see how the team is paid. The mean of the copies counts its one reward once."""
    task = inspect_team(config, team, with_state)
    if config.team_reward == "mean":
        return task
    read_mask = task.mask_source.reader(team.env) if task.mask_source else None
    first = team.reset(0, 0)
    masks = [read_mask(team.agent_key(agent)) for agent in range(len(first.masks))] if read_mask else first.masks
    try:
        actions = [_first_legal(member.action, mask) for member, mask in zip(team.members(), masks, strict=True)]
    except (TypeError, ValueError):  # Training says what is wrong with the mask, before its first step.
        return task
    try:
        team.step(actions)
    except ConventionError as error:
        raise ConfigError(config.name_key, f"{config.name} is no {config.api} environment: {error}") from None
    return dataclasses.replace(task, config=replace(config, team_reward="mean")) if team.pays_one_reward else task


def _has_several(value: Any) -> bool:
    try:
        return len(value) != 1
    except TypeError:
        return False


def _first_legal(space: ActionSpec, mask: Any) -> Any:
    if mask is None:
        return space.idle()
    space.write_mask(mask, legal := np.ones(space.count, bool))
    if not legal.any():
        raise ValueError("the mask allows no action")
    choices = np.array([legal[branch].argmax() for branch in space.branches])
    return space.decoder()(space.of_each_agent(choices).tolist()[0])
