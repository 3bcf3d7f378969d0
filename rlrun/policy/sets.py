"""A policy whose observations hold sets, which may have any size."""

from typing import Any

import numpy as np

from rlrun.networks.network import Network
from rlrun.policy.observing import ObservingPolicy
from rlrun.policy.policy import AgentId, Ids
from rlrun.policy.sampler import Sampler
from rlrun.records import Array
from rlrun.spaces.actions import mask_in

_LEAST_ROOM = 16


class SetPolicy(ObservingPolicy):
    """Acts through a twin of its network that has room for the largest sets so far."""

    def __init__(self, network: Network, sampler: Sampler) -> None:
        super().__init__(network, sampler)
        self._act_with(network.with_rooms(dict.fromkeys(network.task.rooms, _LEAST_ROOM)))

    def q_values(self, obs: Any, *, agent: AgentId = None, actions: Ids = None) -> Array:
        values = super().q_values(obs, agent=agent, actions=actions)
        if not (picked := self._task.observation.picked):
            return values
        return np.where(self._pickable(obs), values, -np.inf)[: len(picked.pick(obs))]

    def probabilities(self, obs: Any, mask: Any = None, *, agent: AgentId = None, actions: Ids = None) -> Array:
        probabilities = super().probabilities(obs, mask, agent=agent, actions=actions)
        picked = self._task.observation.picked
        return probabilities[: len(picked.pick(obs))] if picked else probabilities

    def choose(self, obs: Any, legal: Array, agent: AgentId, random: float | None = None) -> Array:
        self._make_room([obs])
        legal = self._pickable(obs, legal) if self._task.observation.picked else legal
        return super().choose(obs, legal, agent, random)

    def _make_room(self, observations: list[Any]) -> None:
        rooms = self._task.rooms
        for part in self._task.observation.sets:
            most = max((len(np.atleast_1d(part.pick(obs))) for obs in observations), default=0)
            if most > rooms[part.path]:
                rooms[part.path] = 2 * most
        if rooms != self._task.rooms:
            self._act_with(self.network.with_rooms(rooms))

    def _legal(self, obs: Any, mask: Any, index: int) -> Array:
        if not self._task.observation.picked:
            return super()._legal(obs, mask, index)
        mask = mask_in(obs, self._task.mask_keys) if mask is None else mask
        if mask is None and self._task.needs_mask(index):
            raise ValueError("this policy learned with an action mask; pass the environment's as `mask`, or `masks`")
        if not (legal := self._pickable(obs, mask)).any():
            raise ValueError("there is no row to pick" + " that the mask allows" * (mask is not None))
        return legal

    def _pickable(self, obs: Any, mask: Any = None) -> Array:
        """Marks the rows that are present and that the mask allows. The mask may have surplus entries."""
        observation = self._task.observation
        self._writers[0](obs, stored := np.zeros(observation.width, observation.dtype))
        legal: Array = stored[observation.pickable] != 0
        if mask is not None:
            allowed = np.ravel(mask).astype(bool)[: len(legal)]
            if legal[len(allowed) :].any():
                raise ValueError(f"the action mask has {len(allowed)} entries, and needs one for each row")
            legal[: len(allowed)] &= allowed
        return legal
