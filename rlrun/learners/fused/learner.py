"""The fused learner works in place on the buffers that the torch module's parameters view."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from rlrun.compiled import bind
from rlrun.config.schema import AlgorithmConfig
from rlrun.learners.fused import kernels
from rlrun.learners.fused.blas import small_product_limit
from rlrun.learners.fused.mlp import plan
from rlrun.learners.learner import Learner
from rlrun.networks.network import Network
from rlrun.networks.q_network import QNetwork
from rlrun.records import Array, Rollout
from rlrun.replay.buffer import Replay


def beyond_fused(network: Network, algorithm: AlgorithmConfig) -> str | None:
    """What keeps the fused learner from this agent, if anything does."""
    kind, config = network.task.observation.kind, network.config
    reasons = {
        "frames": kind == "frames",
        "a stack of discrete observations": kind == "index" and config.frame_stack > 1,
        "the last action beside a discrete observation": kind == "index" and config.last_action,
        "separate networks": not config.share,
        "QMIX": config.mixer == "qmix",
        "a quantile head": config.head.type == "quantile",
        "a noisy network": config.noisy,
        "Munchausen targets": algorithm.munchausen,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


class FusedLearner(Learner):
    name = "fused"

    def __init__(self, network: QNetwork, algorithm: AlgorithmConfig, replay: Replay) -> None:
        super().__init__(network, algorithm)
        batch = replay.empty_batch()
        shared = (self.weights, self.target_weights, self.gradient, self.moments, self._totals)
        buffers = kernels.Buffers._make([*(tensor.numpy() for tensor in shared), np.stack([batch.action] * 3)])
        settings = kernels.Settings(
            double=algorithm.double,
            huber=algorithm.loss == "huber",
            grad_clip=algorithm.grad_clip or math.inf,
            adam_eps=algorithm.adam_eps,
            weight_decay=algorithm.weight_decay,
            sync_updates=algorithm.target_sync_updates,
            tau=algorithm.target_tau,
        )
        self._plan = partial(plan, network, blas_limit=small_product_limit())
        online, target = self._plan(batch.action.size * (2 if algorithm.double else 1)), self._plan(batch.action.size)
        fixed = (online, target, buffers, settings, replay.ring, batch, replay.sampling)
        self._learn = bind(kernels.learn, *fixed, then=(int, int, float, float))

    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        self._learn(self.updates, count, lr, beta)
        self.updates += count

    def deciding(self, steps: Rollout, noise: Array | None = None) -> Callable[[int], None]:
        rows = np.zeros_like(steps.action[0])
        mlp = self._plan(rows.size)
        return bind(kernels.decide, mlp, self.weights.numpy(), steps.obs, steps.legal, steps.action, rows, then=(int,))
