"""A network that learned from logged episodes, behind the game's own states and ids."""

import operator
from typing import Any

import numpy as np
import torch

from rlrun.networks.network import candidate_values
from rlrun.policy.policy import Agent, Ids, Policy, one_for_each
from rlrun.records import Array


class ScoringPolicy(Policy):
    def reset(self, agent: Agent = None) -> None:
        """This policy remembers nothing."""

    def q_values(self, obs: Any, *, agent: Agent = None, actions: Ids = None) -> Array:
        return np.asarray(self._values(self._state(obs)[None], _as_ids(actions)[None])[0])

    def act(self, obs: Any, mask: Any = None, *, agent: Agent = None, actions: Ids = None) -> Any:
        return int(self.act_batch([obs], mask, actions=[actions])[0])

    def act_batch(self, observations: Any, masks: Any = None, *, agent: Agent = None, actions: Any = None) -> Array:
        if masks is not None:
            raise ValueError(
                "this policy learned from logged episodes, and takes no mask: list the legal ids as `actions`"
            )
        if not (states := list(map(self._state, observations))):
            return np.zeros(0, np.uint64)
        lists = list(map(_as_ids, one_for_each(actions, len(states), "actions")))
        longest = max(map(len, lists))
        ids = np.stack([np.resize(own, longest) for own in lists])  # A short list repeats, which changes no choice.
        return np.asarray(ids[np.arange(len(ids)), self._values(np.stack(states), ids).argmax(axis=1)])

    def _state(self, obs: Any) -> Array:
        state, width = np.array(obs, np.float32), self.network.task.observation.width
        if state.ndim != 1 or not (len(state) == width or (self.network.task.pads_states and len(state) < width)):
            hint = "; data.pad_states allows shorter ones" * (state.size < width)
            raise ValueError(f"the state has shape {state.shape}, and this policy learned from {width} values{hint}")
        if not np.isfinite(state).all():
            raise ValueError("the state is not finite")
        return state if len(state) == width else np.pad(state, (0, width - len(state)))

    def _values(self, states: Array, ids: Array) -> Array:
        tensors = [torch.from_numpy(array).to(self.network.device) for array in (states, ids.view(np.int64))]
        with torch.no_grad():
            return candidate_values(self.network, *tensors).cpu().numpy()


def _as_ids(actions: Ids) -> Array:
    if actions is None or not (listed := list(actions)):
        raise ValueError("this policy learned from logged episodes: give one or more legal ids as `actions`")
    try:
        return np.array([operator.index(action) for action in listed], np.uint64)
    except (TypeError, OverflowError):
        raise ValueError("an id is a whole number from 0 to 2**64 - 1; a float cannot hold all its bits") from None
