"""The Loss seam: `(online, target, batch) -> (loss, priorities, metrics)`. `fused/loss.py` is its compiled twin."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlrun.config.schema import AlgorithmConfig, value_at
from rlrun.learners.batch_values import BatchValues
from rlrun.learners.loaders import TensorBatch, TensorSequences
from rlrun.networks.candidates import Candidates
from rlrun.networks.network import Network
from rlrun.networks.standardizer import LARGEST_FLOAT32

AnyBatch = TensorBatch | TensorSequences
LossTerm = Callable[[Tensor, AnyBatch], Tensor]
"""Takes the online Q-values, `[rows, actions]` or `[candidates]`, and gives what to add to each row's loss."""


class LossOutput(NamedTuple):
    loss: Tensor
    priorities: Tensor
    """An error for each entry of the batch's `reward`, or for each sequence. Priorities follow their size."""
    metrics: dict[str, Tensor]
    """A scalar for each of the loss's `metric_names`. Their means go into metrics.jsonl."""


class Loss(ABC):
    """What the torch learner minimizes: the TD loss, CQL's penalty, and `terms`, each of which is logged by its name.

    For a CUDA graph it must keep its shapes and read no value back.
    """

    def __init__(self, algorithm: AlgorithmConfig, terms: Mapping[str, LossTerm]) -> None:
        self._algorithm = algorithm
        self._terms = terms
        self.alpha = torch.tensor(value_at(algorithm.munchausen_alpha, 0), dtype=torch.float64)
        self.metric_names = ("mean_q", *(["cql"] if algorithm.penalty_weight else []), *terms)

    @abstractmethod
    def evaluate(self, network: Network, batch: Any, noise: Tensor | None = None) -> BatchValues:
        """Gives the network's values at the states that the batch's actions were taken in."""

    @abstractmethod
    def target(self, online: Network, target: Network, batch: Any, learned: BatchValues | None = None) -> Tensor:
        """Gives samples of the target for each entry of the batch's `reward`, `[rewards, samples]`.

        `learned` are the online network's values from `evaluate`, if they are at hand.
        """

    @abstractmethod
    def _counts(self, online: Network, batch: Any) -> Tensor | None:
        """Says how often each entry of the batch's `reward` counts in a mean. None is once for all."""

    def __call__(self, online: Network, target: Network, batch: AnyBatch) -> LossOutput:
        algorithm, counts = self._algorithm, self._counts(online, batch)
        learned = self.evaluate(online, batch, batch.noise[0])
        terms = self._added_terms(learned, batch)
        taken = learned.gather(batch.action)
        if online.mixer is not None:
            taken = online.mixer(taken, batch.alive, batch.obs, batch.global_state)
        each, errors = online.kind.loss(taken, self.target(online, target, batch, learned), algorithm.loss)
        if algorithm.imitation:
            each = torch.zeros_like(each)
        if weighs_by_gaps(algorithm, online) and learned.actions.values_all_at_once and _may_have_gap(online):
            gap = (learned.gather(learned.best()) - taken).detach().squeeze(1) * online.value_unit
            each = each * gap_weights(gap, online.close_gap)

        metrics = {"mean_q": _mean(online.kind.expected(taken.detach()) * online.value_unit, counts)}
        for name, added in terms.items():
            added = added if batch.alive is None else added * batch.alive
            added = added.view(len(each), -1).sum(dim=1)  # Under a mixer, a team has the sum over its agents.
            each = each + added
            metrics[name] = _mean(added.detach(), counts)
        return LossOutput(_mean(each if batch.weight is None else each * batch.weight, counts), errors, metrics)

    @torch.no_grad()
    def error_and_agreement(self, online: Network, target: Network, batch: AnyBatch) -> tuple[float, float]:
        """Gives the mean size of the TD error in units of the reward, and the share of the actions that are greedy."""
        values, counts = self.evaluate(online, batch), self._counts(online, batch)
        is_greedy = values.best() == batch.action
        errors = online.kind.expected(values.gather(batch.action)) - self.target(online, target, batch, values).mean(1)
        return float(_mean(errors.abs(), counts) * online.value_unit), float(_mean(is_greedy, counts))

    def _added_terms(self, learned: BatchValues, batch: AnyBatch) -> dict[str, Tensor]:
        terms = {name: term(learned.q(), batch) for name, term in self._terms.items()}
        if weight := self._algorithm.penalty_weight:  # Kumar et al., 2020
            assert isinstance(batch.legal, Candidates)
            q = learned.q()
            terms["cql"] = weight * (batch.legal.log_sum_exp(q) - q[batch.action])
        return terms

    def _bootstrap(self, online: BatchValues, target: BatchValues) -> Tensor:
        """Gives samples of each state's return. With `double`, `online` selects and `target` values."""
        if self._algorithm.munchausen:
            return target.soft_value(self._algorithm.munchausen_tau)
        best = (online if self._algorithm.double else target).best()
        return target.network.kind.target(target.gather(best))

    def _bonus(self, target: BatchValues, batch: AnyBatch) -> Tensor:
        """Gives the scaled log-probability of the action, which is added to the reward (Vieillard et al., 2020).

        That equals the action's value less the soft value. A mixer gives both of those for the team.
        """
        tau = self._algorithm.munchausen_tau
        if (mixer := target.network.mixer) is None:
            scaled = tau * target.log_chance(batch.action, tau)
        else:
            own = (target.gather(batch.action), target.soft_value(tau))
            taken, soft = (mixer(values, batch.alive, batch.obs, batch.global_state) for values in own)
            scaled = (taken - soft).squeeze(1)
        return self.alpha * scaled.clamp(min=self._algorithm.munchausen_floor)


class TDLoss(Loss):
    """Learns from single transitions."""

    def evaluate(self, network: Network, batch: TensorBatch, noise: Tensor | None = None) -> BatchValues:
        return BatchValues(network, batch.obs, batch.legal, noise)

    @torch.no_grad()
    def target(
        self, online: Network, target: Network, batch: TensorBatch, learned: BatchValues | None = None
    ) -> Tensor:
        _, selecting_noise, target_noise = batch.noise
        next_value = self._next_value(
            BatchValues(online, batch.next_obs, batch.next_legal, selecting_noise),
            BatchValues(target, batch.next_obs, batch.next_legal, target_noise),
            batch,
        )
        reward = batch.reward
        if self._algorithm.munchausen:
            reward = reward + self._bonus(self.evaluate(target, batch, target_noise), batch)
        return torch.addcmul(reward.unsqueeze(1), batch.discount.unsqueeze(1), next_value)

    def _next_value(self, online: BatchValues, target: BatchValues, batch: TensorBatch) -> Tensor:
        value, mixer = self._bootstrap(online, target), target.network.mixer
        return value if mixer is None else mixer(value, batch.next_alive, batch.next_obs, batch.next_global_state)

    def _counts(self, online: Network, batch: TensorBatch) -> Tensor | None:
        if batch.draws is not None:
            return batch.draws
        return batch.alive if online.mixer is None else None


class ReturnLoss(TDLoss):
    """Learns from PQN's transitions, whose `reward` is the whole return."""

    def target(
        self, online: Network, target: Network, batch: TensorBatch, learned: BatchValues | None = None
    ) -> Tensor:
        return batch.reward.unsqueeze(1)

    @torch.no_grad()
    def next_value(self, network: Network, batch: TensorBatch) -> Tensor:
        """Gives the values that those returns are computed from, without a noisy network's noise."""
        values = BatchValues(network, batch.next_obs, batch.next_legal, None)
        return self._next_value(values, values, batch)


def weighs_by_gaps(algorithm: AlgorithmConfig, network: Network) -> bool:
    """Says whether `gap_weights` apply. A team's value has no gap of its own."""
    return algorithm.reward_scale == "auto" and network.kind.weighs_by_gaps and network.mixer is None


def _may_have_gap(network: Network) -> bool:
    """Until large penalties set `close_gap`, every weight is 1. A CUDA graph cannot branch on that."""
    return network.close_gap.device.type != "cpu" or network.close_gap.item() < LARGEST_FLOAT32


def gap_weights(gap: Tensor, close_gap: Tensor) -> Tensor:
    """Gives 1 for an action whose value is within `close_gap` of the best one's, and falls with the cube beyond.

    The weight follows the prediction and not the target, so each value's optimum is still the mean of its targets.
    """
    return (close_gap / torch.maximum(gap, close_gap)) ** 3


def _mean(values: Tensor, counts: Tensor | None) -> Tensor:
    return values.mean() if counts is None else (values * counts).sum() / counts.sum().clamp(min=1)
