"""The selector of an evaluation whose policy is mixed or weakened."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from rlrun.networks.candidates import Candidates
from rlrun.networks.network import Extras, Network
from rlrun.policy.sampler import ONE_BRANCH, Sampler
from rlrun.records import ActionRequest, Array, SelectActions
from rlrun.seeds import derive_key
from rlrun.spaces.id_lists import SIZE, IdLists

_KEYS = 2**63


@dataclass
class SamplingSelector:
    """A `MakeSelector`. An agent's random number follows from `key` and its lane's entry of `time_steps`."""

    network: Network
    sampler: Sampler
    key: int
    time_steps: Callable[[], list[int]]

    def __call__(self, example: ActionRequest, lists: IdLists | None = None) -> SelectActions:
        return partial(self._select_actions, lists)

    def _select_actions(self, lists: IdLists | None, request: ActionRequest) -> None:
        lanes, agents = request.inputs.shape[:2]
        branches = ONE_BRANCH if lists else self.network.task.action.branches
        time_steps = self.time_steps()
        actions = request.action.reshape(lanes, agents, -1)
        is_asked = request.is_greedy.reshape(actions.shape)
        for (lane, agent), values in zip(np.ndindex(lanes, agents), self._values(request, lists), strict=True):
            if is_asked[lane, agent].any():
                legal = None if lists or request.legal is None else request.legal[lane, agent]
                random = derive_key(self.key, "action", time_steps[lane], agent) / _KEYS
                choices = self.sampler.sample(values, legal, branches, random)
                np.copyto(actions[lane, agent], choices, where=is_asked[lane, agent])

    @torch.no_grad()
    def _values(self, request: Any, lists: IdLists | None) -> list[Array]:
        """Gives the Q-values of each lane's agents in turn, and writes the next carry."""
        device = self.network.device
        inputs = torch.from_numpy(request.inputs).flatten(0, 1).to(device)
        carry = None if request.carry is None else torch.from_numpy(request.carry).flatten(0, 1).to(device)
        candidates = Candidates.of(lists.joined(request.legal), request.legal[:, 0, SIZE], device) if lists else None
        q, carry = self.network.predict(inputs, carry, Extras(candidates=candidates))
        if carry is not None:
            request.next_carry[:] = carry.cpu().numpy().reshape(request.next_carry.shape)
        values = q.cpu().numpy()
        return np.split(values, request.legal[:-1, 0, SIZE].cumsum()) if lists else list(values)
