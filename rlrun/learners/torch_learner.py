"""The reference learner, for every network and device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rlrun.config.schema import AlgorithmConfig
from rlrun.learners import losses
from rlrun.learners.feeds import Feed, Inputs
from rlrun.learners.learner import ADAM_BETAS, CLIP_EPS, FLUSH_BELOW, FLUSH_EVERY, UNDECIDED, Learner
from rlrun.learners.objective import Objective, td_objective
from rlrun.networks.network import Network, best_legal
from rlrun.records import Array, Rollout

Work = Callable[[], None]
Capture = Callable[[Work, str], Work]
"""Takes work on static buffers and its name, and returns the same work, perhaps as a CUDA graph."""


def eagerly(work: Work, name: str) -> Work:
    return work


class TorchLearner(Learner):
    name = "torch"

    def __init__(
        self,
        network: Network,
        algorithm: AlgorithmConfig,
        feed: Feed,
        capture: Capture = eagerly,
        objective: Objective = td_objective,
    ) -> None:
        super().__init__(network, algorithm)
        self._feed, self._capture, self._objective = feed, capture, objective
        self._parameters = list(network.parameters())
        self._first, self._second = self.moments
        self._scratch = torch.empty_like(self.weights)
        self.update = capture(self._update, "the update")

    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        algorithm = self.algorithm
        self._feed.catch_up()
        for _ in range(count):
            self._feed.load(self.updates, lr, beta)
            self.update()
            self._feed.return_errors()
            self.updates += 1
            if self.updates % algorithm.target_sync_updates == 0:
                self.target_weights.lerp_(self.weights, algorithm.target_tau)
            if self.updates % FLUSH_EVERY == 0:
                for moment, smallest in zip(self.moments, FLUSH_BELOW, strict=True):
                    moment.masked_fill_(moment.abs() < smallest, 0)

    def deciding(self, steps: Rollout, noise: Array | None = None) -> Callable[[int], None]:
        return deciding_with(self.network, steps, noise, self._capture)

    def _update(self) -> None:
        """Has static shapes and never waits for the device, so that it can be captured."""
        inputs = self._feed.inputs()
        with torch.enable_grad():
            found = self._objective(self.network, self.target_network, self.algorithm, inputs)
            loss = losses.mean_over(found.each if inputs.weight is None else found.each * inputs.weight, found.valid)
        torch.cat([part.reshape(-1) for part in torch.autograd.grad(loss, self._parameters)], out=self.gradient)
        with torch.no_grad():
            self._totals += torch.stack((loss, losses.mean_over(found.taken, found.valid)))
            if inputs.weight is not None:
                inputs.error.copy_(found.error)
        self._apply(self._clipped(), inputs)

    def _clipped(self) -> Tensor:
        if self.algorithm.grad_clip is None:
            return self.gradient
        norm = self.gradient.dot(self.gradient).sqrt_().add_(CLIP_EPS)
        return torch.div(self.gradient, norm.div_(self.algorithm.grad_clip).clamp_(min=1), out=self._scratch)

    def _apply(self, gradient: Tensor, inputs: Inputs) -> None:
        """The one operation behind `torch.optim.Adam(fused=True)`, whose module takes over a second to load."""
        if self.algorithm.weight_decay:
            self.weights.mul_(1 - inputs.lr * self.algorithm.weight_decay)
        torch._fused_adam_(
            [self.weights],
            [gradient],
            [self._first],
            [self._second],
            [],
            [inputs.number],
            lr=inputs.lr,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            eps=self.algorithm.adam_eps,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


def deciding_with(
    network: Network, steps: Rollout, noise: Array | None = None, capture: Capture = eagerly
) -> Callable[[int], None]:
    chunk = torch.from_numpy(steps.obs).flatten(1, 2)
    obs = torch.zeros_like(chunk[0], device=network.device)
    q_values = torch.zeros((len(obs), network.task.action.count), device=obs.device)
    static_noise = None if noise is None else torch.zeros(noise.shape, device=obs.device)

    def forward() -> None:
        with torch.no_grad():
            q_values.copy_(network.forward(obs, static_noise))

    run_forward = capture(forward, "acting")

    def decide(tick: int) -> None:
        obs.copy_(chunk[tick])
        if static_noise is not None:
            static_noise.copy_(torch.as_tensor(noise))
        run_forward()
        action, legal = steps.action[tick], None if steps.legal is None else steps.legal[tick]
        best = best_legal(q_values.cpu().numpy().reshape(*action.shape, -1), legal)
        np.copyto(action, best, where=action == UNDECIDED)

    return decide
