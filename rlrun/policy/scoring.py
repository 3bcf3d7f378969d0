"""A network of action ids, behind the game's own states and ids."""

import operator
from typing import Any

import numpy as np
import torch

from rlrun.networks.cores import Carry
from rlrun.networks.network import Network, candidate_values
from rlrun.policy.policy import Agent, Ids, Policy, one_for_each
from rlrun.records import Array


class ScoringPolicy(Policy):
    """Each `agent` has a memory of its own."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._carries: dict[str, Carry] = {}

    def reset(self, agent: Agent = None) -> None:
        self._carries = {} if agent is None else self._carries | {str(agent): None}

    def q_values(self, obs: Any, *, agent: Agent = None, actions: Ids = None) -> Array:
        return np.asarray(self._step(self._state(obs)[None], _as_ids(actions)[None], agent)[0][0])

    def act(self, obs: Any, mask: Any = None, *, agent: Agent = None, actions: Ids = None) -> Any:
        return int(self._choose([obs], mask, [actions], agent)[0])

    def act_batch(self, observations: Any, masks: Any = None, *, agent: Agent = None, actions: Any = None) -> Array:
        self._refuse_batch_if_it_remembers()
        return self._choose(observations, masks, actions, agent)

    def _choose(self, observations: Any, masks: Any, actions: Any, agent: Agent) -> Array:
        if masks is not None:
            raise ValueError("this policy values action ids, and takes no mask: list the legal ids as `actions`")
        if not (states := list(map(self._state, observations))):
            return np.zeros(0, np.uint64)
        lists = list(map(_as_ids, one_for_each(actions, len(states), "actions")))
        longest = max(map(len, lists))
        ids = np.stack([np.resize(own, longest) for own in lists])  # A short list repeats, which changes no choice.
        values, self._carries[str(agent or 0)] = self._step(np.stack(states), ids, agent)
        return np.asarray(ids[np.arange(len(ids)), values.argmax(axis=1)])

    def _state(self, obs: Any) -> Array:
        state, width = np.array(obs, np.float32), self.network.task.observation.width
        if state.ndim != 1 or not (len(state) == width or (self.network.task.pads_states and len(state) < width)):
            hint = "; data.pad_states allows shorter ones" * (state.size < width)
            raise ValueError(f"the state has shape {state.shape}, and this policy learned from {width} values{hint}")
        if not np.isfinite(state).all():
            raise ValueError("the state is not finite")
        return state if len(state) == width else np.pad(state, (0, width - len(state)))

    @torch.no_grad()
    def _step(self, states: Array, ids: Array, agent: Agent) -> tuple[Array, Carry]:
        rows, lists = (torch.from_numpy(array).to(self.network.device) for array in (states, ids.view(np.int64)))
        values, carry = candidate_values(self.network, rows, lists, self._carries.get(str(agent or 0)))
        return values.cpu().numpy(), carry


def _as_ids(actions: Ids) -> Array:
    if actions is None or not (listed := list(actions)):
        raise ValueError("this policy values action ids: give one or more legal ids as `actions`")
    try:
        return np.array([operator.index(action) for action in listed], np.uint64)
    except (TypeError, OverflowError):
        raise ValueError("an id is a whole number from 0 to 2**64 - 1; a float cannot hold all its bits") from None
