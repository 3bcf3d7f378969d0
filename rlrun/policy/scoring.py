"""A network that learned from logged episodes, behind the game's own states and ids."""

import operator
from typing import Any

import numpy as np
import torch

from rlrun.networks.network import candidate_values
from rlrun.policy.policy import Agent, Ids, Policy
from rlrun.records import Array


class ScoringPolicy(Policy):
    def reset(self, agent: Agent = None) -> None:
        """This policy remembers nothing."""

    def q_values(self, obs: Any, *, agent: Agent = None, actions: Ids = None) -> Array:
        state, width = np.array(obs, np.float32), self.network.task.observation.width
        if state.ndim != 1 or not (len(state) == width or (self.network.task.pads_states and len(state) < width)):
            hint = "; data.pad_states allows shorter ones" * (state.size < width)
            raise ValueError(f"the state has shape {state.shape}, and this policy learned from {width} values{hint}")
        if not np.isfinite(state).all():
            raise ValueError("the state is not finite")
        tensors = [
            torch.from_numpy(row[None]).to(self.network.device) for row in (state, _as_ids(actions).view(np.int64))
        ]
        with torch.no_grad():
            return candidate_values(self.network, *tensors)[0].cpu().numpy()

    def act(self, obs: Any, mask: Any = None, *, agent: Agent = None, actions: Ids = None) -> Any:
        if mask is not None:
            raise ValueError(
                "this policy learned from logged episodes, and takes no mask: list the legal ids as `actions`"
            )
        ids = _as_ids(actions)
        return int(ids[self.q_values(obs, actions=ids).argmax()])


def _as_ids(actions: Ids) -> Array:
    if actions is None or not (listed := list(actions)):
        raise ValueError("this policy learned from logged episodes: give one or more legal ids as `actions`")
    try:
        return np.array([operator.index(action) for action in listed], np.uint64)
    except (TypeError, OverflowError):
        raise ValueError("an id is a whole number from 0 to 2**64 - 1; a float cannot hold all its bits") from None
