"""The Loss seam: `(online, target, batch) -> (loss, priorities, metrics)`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlrun.config.schema import AlgorithmConfig
from rlrun.learners.action_values import ActionValues
from rlrun.learners.loaders import TensorBatch, TensorSequences
from rlrun.losses import td
from rlrun.networks.network import Network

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
        self.metric_names = ("mean_q", *(["cql"] if algorithm.penalty_weight else []), *terms)

    @abstractmethod
    def evaluate(self, network: Network, batch: Any, noise: Tensor | None = None) -> ActionValues:
        """Gives the network's values at the states that the batch's actions were taken in."""

    @abstractmethod
    def target(self, online: Network, target: Network, batch: Any, learned: ActionValues | None = None) -> Tensor:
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
        if weighs_by_gaps(algorithm, online) and learned.actions.values_all_at_once:
            gap = (learned.gather(learned.best()) - taken).detach().squeeze(1) * online.value_unit
            each = each * td.gap_weights(gap, online.close_gap)

        metrics = {"mean_q": td.mean_over(online.kind.expected(taken.detach()) * online.value_unit, counts)}
        for name, added in terms.items():
            added = added if batch.alive is None else added * batch.alive
            added = added.view(len(each), -1).sum(dim=1)  # Under a mixer, a team has the sum over its agents.
            each = each + added
            metrics[name] = td.mean_over(added.detach(), counts)
        return LossOutput(td.mean_over(each if batch.weight is None else each * batch.weight, counts), errors, metrics)

    @torch.no_grad()
    def error_and_agreement(self, online: Network, target: Network, batch: AnyBatch) -> tuple[float, float]:
        """Gives the mean size of the TD error in units of the reward, and the share of the actions that are greedy."""
        values, counts = self.evaluate(online, batch), self._counts(online, batch)
        is_greedy = values.best() == batch.action
        errors = online.kind.expected(values.gather(batch.action)) - self.target(online, target, batch, values).mean(1)
        return float(td.mean_over(errors.abs(), counts) * online.value_unit), float(td.mean_over(is_greedy, counts))

    def _added_terms(self, learned: ActionValues, batch: AnyBatch) -> dict[str, Tensor]:
        terms = {name: term(learned.q(), batch) for name, term in self._terms.items()}
        if weight := self._algorithm.penalty_weight:  # Kumar et al., 2020
            q, actions = learned.q(), learned.actions
            logged = actions.gather(q.unsqueeze(-1), batch.action).squeeze(1)
            terms["cql"] = weight * (actions.log_sum_exp(q, batch.legal) - logged)
        return terms

    def _bootstrap(self, online: ActionValues, target: ActionValues) -> Tensor:
        """Gives samples of each state's return. With `double`, `online` selects and `target` values."""
        if self._algorithm.munchausen:
            return target.soft_value(self._algorithm.munchausen_tau)
        best = (online if self._algorithm.double else target).best()
        return target.network.kind.target(target.gather(best))

    def _bonus(self, target: ActionValues, action: Tensor) -> Tensor:
        algorithm = self._algorithm
        alpha, tau, floor = algorithm.munchausen_alpha, algorithm.munchausen_tau, algorithm.munchausen_floor
        return td.munchausen_bonus(target.log_chance(action, tau), alpha=alpha, tau=tau, floor=floor)


class TDLoss(Loss):
    """Learns from single transitions."""

    def evaluate(self, network: Network, batch: TensorBatch, noise: Tensor | None = None) -> ActionValues:
        return ActionValues(network, batch.obs, batch.legal, noise)

    @torch.no_grad()
    def target(
        self, online: Network, target: Network, batch: TensorBatch, learned: ActionValues | None = None
    ) -> Tensor:
        _, selecting_noise, target_noise = batch.noise
        next_value = self._bootstrap(
            ActionValues(online, batch.next_obs, batch.next_legal, selecting_noise),
            ActionValues(target, batch.next_obs, batch.next_legal, target_noise),
        )
        if target.mixer is not None:
            next_value = target.mixer(next_value, batch.next_alive, batch.next_obs, batch.next_global_state)
        reward = batch.reward
        if self._algorithm.munchausen:
            reward = reward + self._bonus(self.evaluate(target, batch, target_noise), batch.action)
        return td.td_target(reward, batch.discount, next_value)

    def _counts(self, online: Network, batch: TensorBatch) -> Tensor | None:
        if batch.draws is not None:
            return batch.draws
        return batch.alive if online.mixer is None else None


def weighs_by_gaps(algorithm: AlgorithmConfig, network: Network) -> bool:
    """Says whether `td.gap_weights` apply. A team's value has no gap of its own."""
    return algorithm.reward_scale == "auto" and network.kind.weighs_by_gaps and network.mixer is None
