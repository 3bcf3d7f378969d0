"""The reference learner, for every network and device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.config.schema import AlgorithmConfig
from rlrun.learners import losses
from rlrun.learners.learner import ADAM_BETAS, CLIP_EPS, FLUSH_BELOW, FLUSH_EVERY, UNDECIDED, Learner
from rlrun.networks.q_network import QNetwork, best_legal
from rlrun.records import Steps
from rlrun.replay.buffer import Replay


class TorchLearner(Learner):
    name = "torch"

    def __init__(self, network: QNetwork, algorithm: AlgorithmConfig, replay: Replay) -> None:
        super().__init__(network, algorithm)
        self._parameters = list(network.parameters())
        self.batch = replay.empty_batch()
        self._draw = replay.drawing_into(self.batch)

    def learn(self, count: int, lr: float) -> None:
        algorithm = self.algorithm
        for _ in range(count):
            self._draw(self.updates)
            self.updates += 1
            self._update(lr)
            if self.updates % algorithm.target_sync_updates == 0:
                self.target_weights.lerp_(self.weights, algorithm.target_tau)
            if self.updates % FLUSH_EVERY == 0:
                for moment, smallest in zip(self.moments, FLUSH_BELOW, strict=True):
                    moment.masked_fill_(moment.abs() < smallest, 0)

    def deciding(self, steps: Steps) -> Callable[[int], None]:
        return deciding_with(self.network, steps)

    def _update(self, lr: float) -> None:
        def rows(array: Any) -> Tensor:
            return torch.from_numpy(array).flatten(0, 1).to(self.weights.device)

        batch, algorithm = self.batch, self.algorithm
        with torch.no_grad():
            valuing = self.target_network.forward(rows(batch.next_obs))
            selecting = self.network.forward(rows(batch.next_obs)) if algorithm.double else valuing
            legal = None if batch.next_legal is None else rows(batch.next_legal)
            target = losses.td_target(
                rows(batch.reward), rows(batch.discount), losses.bootstrap_value(selecting, valuing, legal)
            )
        q_taken = self.network.forward(rows(batch.obs)).gather(1, rows(batch.action)[:, None])[:, 0]
        loss = losses.td_loss(q_taken, target, algorithm.loss).mean()
        torch.cat([part.reshape(-1) for part in torch.autograd.grad(loss, self._parameters)], out=self.gradient)
        self._totals += torch.stack((loss.detach(), q_taken.detach().mean()))
        gradient = self.gradient
        if algorithm.grad_clip is not None:
            gradient = gradient * (algorithm.grad_clip / (torch.linalg.vector_norm(gradient) + CLIP_EPS)).clamp_(max=1)
        first, second = self.moments
        first.lerp_(gradient, 1 - ADAM_BETAS[0])
        second.mul_(ADAM_BETAS[1]).addcmul_(gradient, gradient, value=1 - ADAM_BETAS[1])
        root = (1 - ADAM_BETAS[1] ** self.updates) ** 0.5
        self.weights.addcdiv_(
            first, second.sqrt().add_(algorithm.adam_eps * root), value=-lr * root / (1 - ADAM_BETAS[0] ** self.updates)
        )


def deciding_with(network: QNetwork, steps: Steps) -> Callable[[int], None]:
    def decide(tick: int) -> None:
        action, obs = steps.action[tick], steps.obs[tick]
        q_values = network.q_values(obs.reshape(action.size, -1)).reshape(*action.shape, -1)
        best = best_legal(q_values, None if steps.legal is None else steps.legal[tick])
        np.copyto(action, best, where=action == UNDECIDED)

    return decide
