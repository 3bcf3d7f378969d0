"""The fused learner works in place on the buffers that the torch module's parameters view."""

import math
from functools import partial
from typing import Any

import numpy as np

from rlrun.compiled import bind
from rlrun.config.schema import AlgorithmConfig
from rlrun.learners.fused import kernels
from rlrun.learners.fused.blas import small_product_limit
from rlrun.learners.fused.mlp import plan
from rlrun.learners.learner import Learner
from rlrun.networks.network import Network
from rlrun.records import ActionRequest, SelectActions
from rlrun.replay.buffer import Replay


class FusedLearner(Learner):
    """Takes only what `support.py` lists."""

    name = "fused"

    def __init__(self, network: Network, algorithm: AlgorithmConfig, replay: Replay) -> None:
        super().__init__(network, algorithm, ("mean_q",))
        batch = replay.empty_batch()
        shared = [
            tensor.numpy() for tensor in (self.weights, self.target_weights, self.gradient, self.moments, self._sums)
        ]
        buffers = kernels.Buffers._make([*shared, np.stack([batch.action] * 3), np.zeros_like(batch.reward)])
        settings = kernels.Settings(
            double=algorithm.double,
            huber=algorithm.loss == "huber",
            grad_clip=algorithm.grad_clip or math.inf,
            adam_eps=algorithm.adam_eps,
            weight_decay=algorithm.weight_decay,
            sync_updates=algorithm.target_sync_updates,
            tau=algorithm.target_tau,
        )
        self._plan = partial(plan, network.q_networks[0], blas_limit=small_product_limit())
        online, target = self._plan(batch.action.size * (2 if algorithm.double else 1)), self._plan(batch.action.size)
        fixed = (online, target, buffers, settings, replay.ring, batch, replay.sampling)
        self._learn = bind(kernels.learn, *fixed, then=(int, int, float, float))

    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        self._learn(self.updates, count, lr, beta)
        self.updates += count

    def selector(self, network: Network, weights: Any, example: ActionRequest) -> SelectActions:
        """Gives the compiled twin of `acting.selector.torch_selector`, for requests shaped like `example`."""
        rows = np.zeros_like(example.action)
        return bind(
            kernels.select_actions,
            self._plan.func(network.q_networks[0], rows.size, **self._plan.keywords),
            weights.numpy(),
            rows,
            then=(example,),
        )
