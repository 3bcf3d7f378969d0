"""Lets a network of action ids act among the indices of a Discrete environment."""

from typing import Any

import numpy as np

from rlrun.acting.actor import MakeSelector
from rlrun.records import ActionRequest, Array, Rollout, SelectActions
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.task import TaskSpec


class ListedIndices:
    """Turns what the environment `played` gives into the states and the lists of `task`. An index is its own id."""

    def __init__(self, played: TaskSpec, task: TaskSpec, lists: IdLists) -> None:
        self.task, self._played, self._width, self._lists = task, played, task.observation.width, lists
        self._all = np.arange(played.action.count, dtype=np.uint64)
        self._unmasked = np.zeros(2, np.int64)
        lists.keep(self._unmasked)
        lists.write(self._all.tobytes(), self._unmasked)

    def like(self, example: Rollout) -> Rollout:
        """Gives an empty rollout for `convert` to write into."""
        length, lanes = example.episode_end.shape
        return self._lists.attached_to(Rollout.empty(length, lanes, 1, self._width, np.float32, None))

    def convert(self, rollout: Rollout, out: Rollout) -> Rollout:
        out = out.first(len(rollout.action))
        self.write(rollout.obs, rollout.legal, out.obs, out.legal)
        if rollout.episode_end.any():
            self.write(rollout.final_obs, rollout.final_legal, out.final_obs, out.final_legal)
        out.action[:] = rollout.action
        if rollout.legal is not None:
            out.action[:] = (rollout.legal[:-1] & (self._all < rollout.action[..., None])).sum(axis=-1)
        kept = ("reward", "terminal", "episode_end", "episode_step")
        return out._replace(**{name: getattr(rollout, name) for name in kept})

    def write(self, obs: Array, masks: Array | None, states: Array, legal: Any) -> None:
        is_index, width = self._played.observation.kind == "index", self._played.observation.inputs
        states[..., :width] = obs == np.arange(width) if is_index else obs
        if masks is None:
            legal[...] = self._unmasked
            return
        for mask, row in zip(masks.reshape(-1, len(self._all)), legal.reshape(-1, 2), strict=True):
            # After an end nothing need be legal. One id stands in, since each stored state must have a value.
            self._lists.write(self._all[mask].tobytes() or bytes(8), row)

    def selector(self, make_selector: MakeSelector, example: ActionRequest) -> SelectActions:
        """`make_selector` is for the network's own requests, and the result answers the actor's."""
        states, legal = (
            np.zeros((*example.action.shape, width), kind) for width, kind in ((self._width, "f"), (2, "q"))
        )
        self._lists.keep(legal)
        select_positions = make_selector(example._replace(inputs=states, legal=legal), lists=self._lists)

        def select_actions(request: ActionRequest) -> None:
            self.write(request.inputs, request.legal, states, legal)
            select_positions(request._replace(inputs=states, legal=legal))
            for lane in () if request.legal is None else np.flatnonzero(request.is_greedy):
                request.action[lane] = self._lists.ids(legal[lane, 0])[request.action[lane, 0]]

        return select_actions
