"""A network of action ids, behind the game's own states and ids."""

import operator
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import torch

from rlrun.actions.sets import action_set
from rlrun.networks.candidates import Candidates
from rlrun.networks.cores import Carry
from rlrun.networks.network import Extras, Network
from rlrun.policy.history import History
from rlrun.policy.policy import AgentId, Ids, Policy, one_for_each
from rlrun.policy.sampler import Sampler
from rlrun.records import Array


class ScoringPolicy(Policy):
    """Each `agent` has its own frames and memory."""

    def __init__(self, network: Network, sampler: Sampler) -> None:
        super().__init__(network, sampler)
        self._actions = action_set(network.task)
        self._histories: dict[str, History] = defaultdict(partial(History, network.layout))

    def reset(self, agent: AgentId = None) -> None:
        if agent is None:
            self._histories.clear()
        self._histories.pop(str(agent), None)

    def q_values(self, obs: Any, *, agent: AgentId = None, actions: Ids = None) -> Array:
        history = self._histories[str(agent or 0)]
        (values,), _ = self._step([history.row_with(self._state(obs))], [_as_ids(actions)], history.carry)
        return values

    def probabilities(self, obs: Any, mask: Any = None, *, agent: AgentId = None, actions: Ids = None) -> Array:
        _refuse_mask(mask)
        return self.sampler.probabilities(self.q_values(obs, agent=agent, actions=actions), None)

    def act(
        self, obs: Any, mask: Any = None, *, agent: AgentId = None, actions: Ids = None, random: float | None = None
    ) -> Any:
        _refuse_mask(mask)
        history = self._histories[str(agent or 0)]
        row = history.row_with(self._state(obs))
        ids = _as_ids(actions)
        (values,), carry = self._step([row], [ids], history.carry)
        choice = self._choice(values, random)
        history.advance(row, int(choice[0]), carry)
        return self._actions.decode(choice, ids)

    def act_batch(self, observations: Any, masks: Any = None, *, agent: AgentId = None, actions: Any = None) -> Array:
        self._refuse_batch_if_it_remembers()
        _refuse_mask(masks)
        if not (states := list(map(self._state, observations))):
            return np.zeros(0, np.uint64)
        lists = list(map(_as_ids, one_for_each(actions, len(states), "actions")))
        choices = map(self._choice, self._step(states, lists, None)[0])
        return np.array(list(map(self._actions.decode, choices, lists)), np.uint64)

    def _choice(self, values: Array, random: float | None = None) -> Array:
        if random is None and self.sampler.is_greedy:
            return self._actions.greedy(values, None)
        return self.sampler.sample(values, None, random=random)

    def _state(self, obs: Any) -> Array:
        state = np.array(obs, np.float32)
        width = self.network.task.observation.width
        if state.ndim != 1 or not (len(state) == width or (self.network.task.pads_states and len(state) < width)):
            hint = "; data.pad_states allows shorter ones" * (state.size < width)
            raise ValueError(f"the state has shape {state.shape}, and this policy learned from {width} values{hint}")
        if not np.isfinite(state).all():
            raise ValueError("the state is not finite")
        return state if len(state) == width else np.pad(state, (0, width - len(state)))

    @torch.no_grad()
    def _step(self, rows: list[Array], lists: list[Array], carry: Carry) -> tuple[list[Array], Carry]:
        """Gives the values of each input row's ids, and the next carry."""
        device = self.network.device
        sizes = np.array(list(map(len, lists)))
        candidates = Candidates.of(np.concatenate(lists).view(np.int64), sizes, device)
        q, carry = self.network.predict(torch.from_numpy(np.stack(rows)).to(device), carry, Extras(None, candidates))
        return np.split(q.cpu().numpy(), sizes.cumsum()[:-1]), carry


def _refuse_mask(mask: Any) -> None:
    if mask is not None:
        raise ValueError("this policy values action ids, and takes no mask: list the legal ids as `actions`")


def _as_ids(actions: Ids) -> Array:
    if actions is None or not (listed := list(actions)):
        raise ValueError("this policy values action ids: give one or more legal ids as `actions`")
    try:
        return np.array([operator.index(action) for action in listed], np.uint64)
    except (TypeError, OverflowError):
        raise ValueError("an id is a whole number from 0 to 2**64 - 1; a float cannot hold all its bits") from None
