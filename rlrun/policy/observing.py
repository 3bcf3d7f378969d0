"""A network that learned in an environment, behind that one's own observations and actions."""

from typing import Any

import numpy as np

from rlrun.networks.network import Network, best_legal
from rlrun.policy.policy import Agent, Ids, Policy
from rlrun.records import Array
from rlrun.spaces.actions import mask_in
from rlrun.spaces.observations import blank_for


class ObservingPolicy(Policy):
    def __init__(self, network: Network) -> None:
        self.network, self._members = network, network.task.members
        self._writers = [member.observation.writer() for member in self._members]
        observation, layout = network.task.observation, network.layout
        self._width, self._stacked = observation.width, layout.stack * observation.width
        self._at_start = np.zeros((len(self._members), self._stacked + layout.flags), observation.dtype)
        self._at_start[:, : self._stacked] = blank_for(observation.dtype)
        np.fill_diagonal(self._at_start[:, self._stacked :][:, : layout.names], 1)
        self._rows = self._at_start.copy()

    def reset(self, agent: Agent = None) -> None:
        which = slice(None) if agent is None else self._index(agent)
        self._rows[which] = self._at_start[which]

    def q_values(self, obs: Any, *, agent: Agent = None, actions: Ids = None) -> Array:
        index = self._index(agent, actions)
        return self._values(self._row_with(obs, index), index)

    def act(self, obs: Any, mask: Any = None, *, agent: Agent = None, actions: Ids = None) -> Any:
        index = self._index(agent, actions)
        legal = np.ones(self.network.task.action.count, bool)
        if mask is not None or (mask := mask_in(obs)) is not None:
            self._members[index].action.write_mask(mask, legal)
        if not (legal := legal[: self._members[index].action.count]).any():
            raise ValueError("the mask allows no action")
        row = self._row_with(obs, index)
        choice = int(best_legal(self._values(row, index), legal))
        if recalled := self.network.layout.last_actions:
            row[-recalled:] = np.arange(recalled) == choice
        self._rows[index] = row
        return self._members[index].action.decode(choice)

    def _values(self, row: Array, index: int) -> Array:
        return self.network.of_agent(index).q_values(row[None])[0, : self._members[index].action.count]

    def _index(self, agent: Agent, actions: Ids = None) -> int:
        if actions is not None:
            raise ValueError("`actions` is for a policy from logged episodes; this one takes a `mask`")
        names = [member.name for member in self._members]
        if agent is None and len(names) == 1:
            return 0
        if isinstance(agent, int | np.integer) and 0 <= agent < len(names):
            return int(agent)
        if str(agent) in names:
            return names.index(str(agent))
        raise ValueError(f"there is no agent {agent!r}: give `agent` as a number from 0, or as one of {names}")

    def _row_with(self, obs: Any, index: int) -> Array:
        row: Array = self._rows[index].copy()
        start = self._stacked - self._width
        row[:start] = self._rows[index, self._width : self._stacked]
        row[start : self._stacked] = 0
        self._writers[index](obs, row[start : start + self._members[index].observation.width])
        if not np.isfinite(row).all():
            raise ValueError("the observation is not finite")
        return row
