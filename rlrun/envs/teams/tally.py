"""Sums the returns of single sides and agents, which a rollout carries as further numbers of its `info`."""

from functools import lru_cache

import numpy as np

from rlrun.envs.task import Task
from rlrun.records import AGENT_RETURNS, SIDE_RETURNS, Array, key_in


def reward_weights(acted: list[bool], team_reward: str) -> Array:
    """Gives each agent's share in the reward of its team or side."""
    if team_reward == "sum":
        return np.ones(len(acted))
    return np.divide(acted, sum(acted)) if any(acted) else np.full(len(acted), 1 / len(acted))


class Tally:
    """Keeps the returns that the task's `info_keys` ask for, in each lane's open episode. They are the last keys."""

    def __init__(self, task: Task, lanes: int) -> None:
        sides = task.lineup.places if task.lineup else {}
        places = {key_in(SIDE_RETURNS, side): list(own) for side, own in sides.items()}
        places |= {key_in(AGENT_RETURNS, member.name): [place] for place, member in enumerate(task.everyone)}
        self._places = [places[key] for key in task.info_keys if key in places]
        self._team_reward = task.config.team_reward
        self._weights = lru_cache(1024)(self._weights_for)
        self.returns = np.zeros((lanes, len(self._places)))

    def add(self, lane: int, acted: list[bool], rewards: list[float]) -> None:
        """The lists cover all agents, also those of played sides."""
        if self._places:
            self.returns[lane] += (self._weights(tuple(acted)) * rewards).sum(axis=1)

    def write(self, lane: int, info: Array) -> None:
        info[len(info) - len(self._places) :] = self.returns[lane]

    def _weights_for(self, acted: tuple[bool, ...]) -> Array:
        weights = np.zeros((len(self._places), len(acted)))
        for row, places in zip(weights, self._places, strict=True):
            row[places] = reward_weights([acted[place] for place in places], self._team_reward)
        return weights
