"""Fits a small network of its own to a data set, with rlrun's learners and fixed settings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.data.dataset import Dataset
from rlrun.learners.build import build_learner
from rlrun.networks.network import Network
from rlrun.records import Array
from rlrun.replay.dataset import DatasetReplay
from rlrun.spaces.task import TaskSpec
from rlrun.system.stopping import Stopped

_LR, _UPDATES_AT_ONCE = 5e-3, 10
# The layer norm keeps the values of actions that were never logged from running away.
_SETTINGS = {
    "data": {"path": "logs"},
    "network": {"hidden": [64, 64], "layer_norm": True},
    "algorithm": {"batch_size": 256, "cql": 0, "n_step": 1},
}


@dataclass(frozen=True)
class Fitting:
    """Once `should_stop` is true, a fit raises `Stopped`. Fits run on the CPU, which suits networks this small."""

    seed: int
    should_stop: Callable[[], bool] = lambda: False

    def __call__(
        self, dataset: Dataset, starts: Array, algorithm: dict[str, Any], updates: int, unit: float = 1
    ) -> Network:
        """Learns from the rows that `starts` marks, with the rewards in this `unit`."""
        config = resolve(Settings(_SETTINGS, {"seed": self.seed, "device": "cpu", "algorithm": algorithm}))
        replay = DatasetReplay(config, dataset, starts, (dataset.reward[:, None] / unit).astype(np.float32))
        task = TaskSpec.of_dataset(dataset.state.shape[1], dataset.varying_bits(), False)
        learner = build_learner(config, task, replay, lambda event: None, adds_terms=False)
        learner.network.fit_scaling(replay.stored_steps(np.arange(len(starts))))
        learner.network.set_value_unit(unit)
        learner.target_network.load_arrays(learner.network.arrays())
        for done in range(0, updates, _UPDATES_AT_ONCE):
            if self.should_stop():
                raise Stopped
            learner.learn(_UPDATES_AT_ONCE, _LR * (1 - done / updates))
        return learner.network
