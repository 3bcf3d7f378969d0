"""The loss over sequences. One pass of a network values every observation, as the start and as the end of a step."""

import torch
from torch import Tensor

from rlrun.learners.action_values import ActionValues
from rlrun.learners.loaders import TensorSequences
from rlrun.learners.loss import AnyBatch, Loss, LossOutput
from rlrun.losses import sequences
from rlrun.networks.cores import Unroll
from rlrun.networks.network import Network


class SequenceLoss(Loss):
    def __call__(self, online: Network, target: Network, batch: AnyBatch) -> LossOutput:
        assert isinstance(batch, TensorSequences)
        result = super().__call__(online, target, batch)
        if batch.weight is None:
            return result
        shape = (-1, len(batch.burn_in), online.task.agents if online.mixer is None else 1)
        priorities = sequences.priorities(result.priorities.view(shape), batch.is_learned.view(shape))
        return result._replace(priorities=priorities)

    def evaluate(self, network: Network, batch: TensorSequences, noise: Tensor | None = None) -> ActionValues:
        burns_in = (batch.burn_in > 0).unsqueeze(1).expand(-1, network.task.agents).flatten()
        unroll = Unroll(batch.alive, self._algorithm.burn_in, burns_in)
        return ActionValues(network, batch.obs, batch.legal, noise, batch.carry, unroll)

    @torch.no_grad()
    def target(
        self, online: Network, target: Network, batch: TensorSequences, learned: ActionValues | None = None
    ) -> Tensor:
        _, selecting_noise, target_noise = batch.noise
        # The learned pass's noise and dropout must not steer the choice of the next action.
        if learned is None or selecting_noise is not None or online.users_torsos:
            learned = self.evaluate(online, batch, selecting_noise)
        valuing = self.evaluate(target, batch, target_noise)
        value = self._bootstrap(learned, valuing)
        if target.mixer is not None:
            value = target.mixer(value, batch.is_valued, batch.obs, batch.global_state)
        returns = self._returns(batch, value, steps=len(batch.obs) // target.task.agents // len(batch.burn_in))
        return returns + self._bonus(valuing, batch.action).unsqueeze(1) if self._algorithm.munchausen else returns

    def values(self, network: Network, batch: TensorSequences) -> Tensor:
        return self.evaluate(network, batch).atoms()

    def _returns(self, batch: TensorSequences, value: Tensor, steps: int) -> Tensor:
        """`value` is that of the observation in each row."""
        reward, discount, trace = (field.view(steps, -1) for field in (batch.reward, batch.discount, batch.trace))
        next_value = value.unflatten(0, (steps, -1)).roll(-1, 0)
        n_step = self._algorithm.resolved_n_step if self._algorithm.td_lambda is None else None
        return sequences.returns(reward, discount, trace, next_value, n_step).flatten(0, 1)

    def _counts(self, online: Network, batch: TensorSequences) -> Tensor:
        return batch.is_learned
