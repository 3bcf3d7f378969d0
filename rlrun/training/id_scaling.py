"""The scaling of a network of action ids that plays. It also takes in id bits and columns that begin to vary."""

import numpy as np

from rlrun.config.schema import Config
from rlrun.learners.learner import Learner
from rlrun.records import Array, Counters
from rlrun.replay.lists import ListReplay
from rlrun.training.dataset_source import DatasetSource
from rlrun.training.scaling import Scaling

_LISTS_AT_ONCE = 64  # A list may hold 100,000 ids.


class IdScaling(Scaling):
    """With `logs`, the first fit is to those, and their rewards share the factor of the live ones."""

    _replay: ListReplay

    def __init__(
        self, config: Config, learner: Learner, replay: ListReplay, counters: Counters, logs: DatasetSource | None
    ) -> None:
        super().__init__(config, learner, replay, counters)
        self.next_step, self._logs = config.algorithm.train_freq, logs
        self._members = (*learner.network.q_networks, *learner.target_network.q_networks)
        if logs:
            logs.scale_rewards(1.0)

    def begin(self) -> None:
        if self._logs and not self._config.train.init_from:
            self._logs.fit_scaling(network := self._learner.network)
            self._learner.target_network.load_arrays(network.arrays())
        if self._logs:
            self._take_in_bits(self._logs.dataset.ids.view(np.int64))
        super().begin()

    def _fit_inputs(self, slots: Array) -> None:
        super()._fit_inputs(slots)
        if not len(slots):
            return
        pieces = np.array_split(slots, -(-len(slots) // _LISTS_AT_ONCE))
        lists = (self._replay.joined_lists(piece)[0] for piece in pieces)
        # These two numbers differ in just the bits that vary among the ids.
        self._take_in_bits(np.ravel([(np.bitwise_or.reduce(ids), np.bitwise_and.reduce(ids)) for ids in lists]))
        for network in self._members if self._config.network.standardize is True else ():
            network.torso.take_in_columns(self._replay.ring.obs[slots, 0])

    def _take_in_bits(self, ids: Array) -> None:
        for network in self._members:
            network.head.take_in_bits(ids, keeps_values=bool(self._learner.updates or self._config.train.init_from))
