"""Learning from legal lists of any length. Shapes change with each batch, so this runs eagerly on a GPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.config.schema import AlgorithmConfig
from rlrun.data.dataset import Dataset
from rlrun.learners import losses
from rlrun.learners.feeds import Inputs, StaticFeed
from rlrun.learners.objective import Losses
from rlrun.networks.scorer import Lists, Scorer
from rlrun.records import Array
from rlrun.replay.buffer import Replay


def lists_of(log: Dataset, rows: Array, device: torch.device) -> tuple[Lists, Array]:
    """Also where each row's list begins among them."""
    sizes = log.offsets[rows + 1] - log.offsets[rows]
    begins, owner = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(rows)), sizes)
    ids = log.ids[np.arange(len(owner)) + (log.offsets[rows] - begins)[owner]].view(np.int64)
    return Lists(torch.from_numpy(ids).to(device), torch.from_numpy(owner).to(device)), begins


class ListFeed(StaticFeed):
    """`action` becomes the place of the logged id in `lists`."""

    def __init__(self, replay: Replay, log: Dataset, device: torch.device) -> None:
        super().__init__(replay, device, mirrors_replay=False)
        self._log = log

    def inputs(self) -> Inputs:
        batch, device = self._batch, self._device.device
        lists, begins = lists_of(self._log, batch.slot, device)
        next_lists, _ = lists_of(self._log, batch.next_history[:, 0], device)
        places = torch.from_numpy(begins + batch.action[:, 0]).to(device)
        return self._inputs._replace(action=places, lists=lists, next_lists=next_lists)


def list_objective(network: Scorer, target_network: Scorer, algorithm: AlgorithmConfig, inputs: Any) -> Losses:
    with torch.no_grad():
        target = inputs.reward + inputs.discount * _next_value(network, target_network, algorithm.double, inputs)
    codes = network.encode(inputs.obs)
    if algorithm.cql:
        values = network.score_lists(codes, inputs.lists)
        taken = values[inputs.action]
        penalty = algorithm.cql * losses.cql_penalty(values, inputs.lists.owner, taken)
        each = losses.td_loss(taken, target, algorithm.loss) + penalty
    else:
        taken = network.score(codes, inputs.lists.ids[inputs.action])
        each = losses.td_loss(taken, target, algorithm.loss)
    return Losses(each, taken.detach() - target, taken * network.reward_scale, None)


def _next_value(network: Scorer, target_network: Scorer, double: bool, inputs: Any) -> Tensor:
    lists, selecting = inputs.next_lists, network if double else target_network
    values = selecting.score_lists(selecting.encode(inputs.next_obs), lists)
    best = losses.best_in_lists(values, lists.owner, len(inputs.next_obs))
    return target_network.score(target_network.encode(inputs.next_obs), lists.ids[best]) if double else values[best]
