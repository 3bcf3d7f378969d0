"""The reference learner, for every network, loss and device."""

import torch
from torch import Tensor

from rlrun.config.schema import AlgorithmConfig
from rlrun.learners.learner import ADAM_BETAS, CLIP_EPS, FLUSH_BELOW, FLUSH_EVERY, Learner, learned_parameters
from rlrun.learners.loaders import BatchLoader
from rlrun.learners.loss import Loss, ReturnLoss
from rlrun.learners.users_modules import in_training_mode, move_buffers, refuse_moved_weights, users_buffers
from rlrun.networks.network import Network
from rlrun.records import Array, Capture, eagerly
from rlrun.replay.rollouts import RolloutTransitions


class TorchLearner(Learner):
    name = "torch"

    def __init__(
        self, network: Network, algorithm: AlgorithmConfig, loss: Loss, loader: BatchLoader, capture: Capture = eagerly
    ) -> None:
        super().__init__(network, algorithm, loss.metric_names)
        self.loss = loss
        loss.alpha = self.alpha
        self.loader = loader
        self.capture = capture
        self._valuing_network = self.target_network if algorithm.has_target_network else network
        self._parameters = learned_parameters(network)
        self._clipped_gradient = torch.empty_like(self.weights)
        self._buffers = users_buffers(network)
        self._target_buffers = users_buffers(self.target_network)
        # Adam's step is a graph of its own, so that its check sees one fixed gradient. Adam magnifies rounding near 0.
        outputs = {"priorities": loader.errors, **self._gradient_parts()}
        buffers = {f"buffer {name}": buffer for name, buffer in self._buffers.items()}
        self.differentiate = capture(self._differentiate, "the update", outputs, {"loss": self._sums, **buffers})
        state = {"weights": self.weights, "first moments": self.moments[0], "second moments": self.moments[1]}
        self.optimize = capture(lambda: self._adam_step(self._clipped()), "Adam's step", {}, state)
        self._run_differentiate = in_training_mode(network, self.differentiate, lambda: self.updates)

    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        self.loader.catch_up()
        for _ in range(count):
            self.loader.load(self.updates, lr, beta)
            self._run_differentiate()
            self.optimize()
            self.loader.update_priorities()
            self.updates += 1
            if self.updates % self.algorithm.target_sync_updates == 0 and self.algorithm.has_target_network:
                self.target_weights.lerp_(self.weights, float(self.target_tau))
                move_buffers(self._target_buffers, self._buffers, float(self.target_tau))
            if self.updates % FLUSH_EVERY == 0:
                for moment, smallest in zip(self.moments, FLUSH_BELOW, strict=True):
                    moment.masked_fill_(moment.abs() < smallest, 0)
        if self.network.config.users_torso:
            refuse_moved_weights(self.network, self.weights)
            refuse_moved_weights(self.target_network, self.target_weights)

    def _differentiate(self) -> None:
        """Computes the gradient, with static shapes and no wait for the device, so that it can be captured."""
        batch = self.loader.batch()
        with torch.enable_grad():
            loss, priorities, metrics = self.loss(self.network, self._valuing_network, batch)
        parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)  # an unused layer gets zeros
        torch.cat([part.reshape(-1) for part in parts], out=self.gradient)
        with torch.no_grad():
            self._sums += torch.stack((loss, *map(metrics.__getitem__, self.loss.metric_names)))
            if batch.weight is not None:
                self.loader.set_errors(priorities)

    def _gradient_parts(self) -> dict[str, Tensor]:
        """Gives a view for each parameter, since an early layer's gradient may be far smaller than the head's."""
        names = {id(parameter): name for name, parameter in self.network.named_parameters()}
        parts = self.gradient.split([parameter.numel() for parameter in self._parameters])
        return {f"the gradient of {names[id(one)]}": part for one, part in zip(self._parameters, parts, strict=True)}

    def _clipped(self) -> Tensor:
        if self.algorithm.grad_clip is None:
            return self.gradient
        norm = self.gradient.dot(self.gradient).sqrt_().add_(CLIP_EPS)
        return torch.div(self.gradient, norm.div_(self.algorithm.grad_clip).clamp_(min=1), out=self._clipped_gradient)

    def _adam_step(self, gradient: Tensor) -> None:
        """Calls the operation behind `torch.optim.Adam(fused=True)`.

        That class takes over a second to load, and even its functional form slows a small update by a tenth.
        """
        if self.algorithm.weight_decay:
            self.weights.mul_(1 - self.loader.lr * self.algorithm.weight_decay)
        torch._fused_adam_(
            [self.weights],
            [gradient],
            exp_avgs=[self.moments[0]],
            exp_avg_sqs=[self.moments[1]],
            max_exp_avg_sqs=[],
            state_steps=[self.loader.update_number],
            lr=self.loader.lr,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            eps=self.algorithm.adam_eps,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


class TorchRolloutLearner(TorchLearner):
    """PQN without memory. A round begins by computing the returns of the whole rollout."""

    def __init__(
        self,
        network: Network,
        algorithm: AlgorithmConfig,
        loss: ReturnLoss,
        loader: BatchLoader,
        capture: Capture,
        replay: RolloutTransitions,
    ) -> None:
        super().__init__(network, algorithm, loss, loader, capture)

        def value_next_states() -> Array:
            loader.send()
            return loss.next_value(network, loader.batch()).cpu().numpy()

        self._updates_a_round = replay.updates_a_round
        self._fill_returns = replay.return_filler(loader.sampled, value_next_states)

    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        self.loader.catch_up()
        while count:
            if not (done := self.updates % self._updates_a_round):
                self._fill_returns()
            own = min(count, self._updates_a_round - done)
            super().learn(own, lr, beta)
            count -= own
