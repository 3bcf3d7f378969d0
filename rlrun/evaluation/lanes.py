"""The actor for `eval.num_envs`, under which an episode goes the same way in any lane as it would alone."""

from functools import partial
from typing import Any

import numpy as np

from rlrun.acting.actor import Actor, Exploration, MakeSelector
from rlrun.acting.selector import torch_selector
from rlrun.actions.sets import best_legal
from rlrun.envs.vector_env import VectorEnv
from rlrun.evaluation.sampling import SamplingSelector
from rlrun.networks.network import Network
from rlrun.records import ActionRequest, Array, Counters, SelectActions
from rlrun.spaces.id_lists import IdLists

# A batch rounds differently from a single row, so values closer than this share of their size may swap places.
_NEAR_TIE = 1e-4


class IndependentLanes(Actor):
    """An actor whose lanes each explore and choose as a lone lane does. `time_steps` holds each lane's own counter."""

    def __init__(
        self, envs: VectorEnv, network: Network, make_selector: MakeSelector, exploration: Exploration
    ) -> None:
        self._network = network
        self.time_steps = np.zeros(envs.count, np.int64)
        super().__init__(envs, network, partial(self._selector, make_selector), exploration, Counters())
        self._explore_alone = self._explore
        self._explore = self._explore_each

    def _explore_each(self, alive: Array | None, request: ActionRequest, _: int, epsilon: float) -> int:
        counts = [
            self._explore_alone(None if alive is None else alive[lane : lane + 1], own, self.time_steps[lane], epsilon)
            for lane, own in enumerate(self._of_each_lane)
        ]
        return int(-1 if min(counts) < 0 else sum(counts))

    def _selector(self, make_selector: MakeSelector, request: ActionRequest, **lists: IdLists) -> SelectActions:
        """An evaluation takes one time step at a time, so `request` is the only one."""
        self._of_each_lane = [
            ActionRequest._make(None if field is None else field[lane : lane + 1] for field in request)
            for lane in range(len(request.action))
        ]
        if isinstance(make_selector, SamplingSelector):  # It has a random number for each lane.
            return make_selector(request, **lists)
        select_alone = make_selector(self._of_each_lane[0], **lists)
        # A call into torch costs nearly the same for one row as for all. A compiled selector is cheap for each.
        is_batched = getattr(make_selector, "func", None) is torch_selector and not self._network.task.action.branched
        is_batched &= not lists and request.carry is None  # A carry would keep the batch's rounding.

        def select_actions(request: ActionRequest) -> None:
            for lane in self._select_clear_ones(request) if is_batched else range(len(request.action)):
                select_alone(self._of_each_lane[lane])

        return select_actions

    def _select_clear_ones(self, request: ActionRequest) -> Any:
        """Chooses in all lanes at once, and gives the lanes whose best two actions are too close to call."""
        q = self._network.q_values(request.inputs.reshape(request.action.size, -1)).reshape(*request.action.shape, -1)
        np.copyto(request.action, best := best_legal(q, request.legal), where=request.is_greedy)
        margin = _NEAR_TIE * (float(self._network.value_unit) + np.abs(q).max(axis=2, keepdims=True))
        is_close = q >= np.take_along_axis(q, best[..., None], axis=2) - margin
        rivals = (is_close if request.legal is None else is_close & request.legal).sum(axis=2)
        return np.flatnonzero(((rivals > 1) & request.is_greedy).any(axis=1))
