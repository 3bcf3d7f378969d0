"""The loss over sequences. One pass of a network values every observation, as the start and as the end of a step."""

import torch
from torch import Tensor

from rlrun.learners.batch_values import BatchValues
from rlrun.learners.loaders import TensorSequences
from rlrun.learners.loss import AnyBatch, Loss, LossOutput
from rlrun.networks.cores import Unroll
from rlrun.networks.network import Network

SHARE_OF_LARGEST = 0.9


class SequenceLoss(Loss):
    def __call__(self, online: Network, target: Network, batch: AnyBatch) -> LossOutput:
        assert isinstance(batch, TensorSequences)
        result = super().__call__(online, target, batch)
        if batch.weight is None:
            return result
        shape = (-1, len(batch.burn_in), online.task.agents if online.mixer is None else 1)
        return result._replace(priorities=priorities(result.priorities.view(shape), batch.is_learned.view(shape)))

    def evaluate(self, network: Network, batch: TensorSequences, noise: Tensor | None = None) -> BatchValues:
        burns_in = (batch.burn_in > 0).unsqueeze(1).expand(-1, network.task.agents).flatten()
        unroll = Unroll(batch.alive, self._algorithm.burn_in, burns_in)
        return BatchValues(network, batch.obs, batch.legal, noise, batch.carry, unroll)

    @torch.no_grad()
    def target(
        self, online: Network, target: Network, batch: TensorSequences, learned: BatchValues | None = None
    ) -> Tensor:
        _, selecting_noise, target_noise = batch.noise
        # The learned pass's noise and dropout must not steer the choice of the next action.
        if learned is None or selecting_noise is not None or online.users_torsos:
            learned = self.evaluate(online, batch, selecting_noise)
        is_same_pass = target is online and target_noise is None
        valuing = learned if is_same_pass else self.evaluate(target, batch, target_noise)
        value = self._bootstrap(learned, valuing)
        if target.mixer is not None:
            value = target.mixer(value, batch.is_valued, batch.obs, batch.global_state)
        steps = len(batch.obs) // target.task.agents // len(batch.burn_in)
        reward, discount, trace = (field.view(steps, -1) for field in (batch.reward, batch.discount, batch.trace))
        next_value = value.unflatten(0, (steps, -1)).roll(-1, 0)
        n_step = self._algorithm.resolved_n_step if self._algorithm.td_lambda is None else None
        total = returns(reward, discount, trace, next_value, n_step).flatten(0, 1)
        return total + self._bonus(valuing, batch).unsqueeze(1) if self._algorithm.munchausen else total

    def _counts(self, online: Network, batch: TensorSequences) -> Tensor:
        return batch.is_learned


def returns(reward: Tensor, discount: Tensor, trace: Tensor, next_value: Tensor, n_step: int | None = None) -> Tensor:
    """Gives `G[t] = reward[t] + discount[t] * ((1 - trace[t]) * next_value[t] + trace[t] * G[t + 1])`.

    With λ as the trace, that is the return of Peng's Q(λ) (Peng and Williams, 1996). The last step's trace must be 0.
    With `n_step`, each return bootstraps after that many steps at the latest. The arguments are
    `[time steps, entries]`, and `next_value` also has an axis of samples.
    """
    reward, discount, trace = (field.unsqueeze(2) for field in (reward, discount, trace))
    own = reward + discount * (1 - trace) * next_value
    factor = discount * trace
    if n_step is not None:
        total = torch.addcmul(reward, discount, next_value)
        for _ in range(min(n_step, len(total)) - 1):
            total = torch.addcmul(own, factor, total.roll(-1, 0))
        return total
    # Each round doubles the steps that `own` sums, so a long sequence takes few operations.
    for power in range((len(own) - 1).bit_length()):
        own = torch.addcmul(own, factor, own.roll(-(1 << power), 0))
        factor = factor * factor.roll(-(1 << power), 0)
    return own


def priorities(errors: Tensor, is_learned: Tensor) -> Tensor:
    """Mixes each sequence's largest error with its mean one (Kapturowski et al., 2019).

    Both arguments are `[time steps, sequences, reward groups]`.
    """
    sizes = errors.abs() * is_learned
    mean = sizes.sum(dim=(0, 2)) / is_learned.sum(dim=(0, 2)).clamp(min=1)
    return torch.lerp(mean, sizes.amax(dim=(0, 2)), SHARE_OF_LARGEST)
