"""The Loss seam: `(online, target, batch) -> (loss, priorities, metrics)`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from rlrun.config.schema import AlgorithmConfig
from rlrun.learners.loaders import TensorBatch, TensorSequences
from rlrun.losses import branches, td
from rlrun.losses.candidates import best_candidate, cql_penalty
from rlrun.networks.id_head import Candidates
from rlrun.networks.network import Extras, Network, mean_of


class LossOutput(NamedTuple):
    loss: Tensor
    priorities: Tensor
    """An error for each entry of the batch's `reward`, or for each sequence. Priorities follow their size."""
    metrics: dict[str, Tensor]
    """A scalar for each of the loss's `metric_names`. Their means go into metrics.jsonl."""


class Loss(Protocol):
    """What the torch learner minimizes. For a CUDA graph it must keep its shapes and read no value back."""

    metric_names: tuple[str, ...]

    def __call__(self, online: Network, target: Network, batch: Any) -> LossOutput: ...


LossTerm = Callable[[Tensor, TensorBatch | TensorSequences], Tensor]
"""Takes the online Q-values, `[rows, actions]` or `[candidates]`, and gives what to add to each row's loss."""


def cql_term(weight: float) -> LossTerm:
    def term(q: Tensor, batch: TensorBatch | TensorSequences) -> Tensor:
        assert batch.candidates
        return weight * cql_penalty(q, batch.candidates.row, q[batch.action])

    return term


class LossFromTargets:
    """The DQN family's loss as the settings describe it, plus `terms`, each of which is also logged by its name."""

    def __init__(self, algorithm: AlgorithmConfig, terms: Mapping[str, LossTerm]) -> None:
        self._algorithm, self._terms, self.metric_names = algorithm, terms, ("mean_q", *terms)

    def _compare(
        self,
        online: Network,
        batch: TensorBatch | TensorSequences,
        values: Tensor | None,
        taken: Tensor,
        goal: Tensor,
        valid: Tensor | None,
    ) -> LossOutput:
        """`taken` has each agent's value of its action. `values` are those of all actions, if they are at hand."""
        if online.mixer is not None:
            taken = online.mixer(taken, batch.alive, batch.obs, batch.global_state)
        if online.config.head.type == "quantile":
            each = priorities = td.quantile_loss(taken, goal)
        else:
            each = td.td_loss(taken.squeeze(1), goal.squeeze(1), self._algorithm.loss)
            priorities = (taken.detach() - goal).squeeze(1)
            if self._algorithm.reward_scale == "auto" and online.mixer is None and not batch.candidates:
                assert values is not None
                each = each * _gap_weights(online, values.detach(), taken.detach(), batch.legal)
        if self._algorithm.imitation:
            each = torch.zeros_like(each)
        metrics = {"mean_q": td.mean_over(mean_of(taken.detach()) * online.value_unit, valid)}
        for name, term in self._terms.items():
            assert values is not None
            added = term(mean_of(values), batch) * (1 if batch.alive is None else batch.alive)
            added = added.view(len(each), -1).sum(dim=1)  # under a mixer, a team has the sum over its agents
            each, metrics[name] = each + added, td.mean_over(added.detach(), valid)
        return LossOutput(
            td.mean_over(each if batch.weight is None else each * batch.weight, valid), priorities, metrics
        )

    def _bonus(self, log_chances: Tensor, action: Tensor, sizes: branches.Sizes) -> Tensor:
        algorithm = self._algorithm
        alpha, tau, floor = algorithm.munchausen_alpha, algorithm.munchausen_tau, algorithm.munchausen_floor
        return td.munchausen_bonus(
            branches.log_chance_of(log_chances, action, sizes), alpha=alpha, tau=tau, floor=floor
        )


class TDLoss(LossFromTargets):
    """Learns from single transitions."""

    def __call__(self, online: Network, target: Network, batch: TensorBatch) -> LossOutput:
        goal, extras = self.target(online, target, batch), Extras(batch.noise[0], batch.candidates)
        valid = batch.draws if batch.draws is not None else batch.alive if online.mixer is None else None
        if batch.candidates and not self._terms:
            return self._compare(online, batch, None, _value_of(online, batch.obs, batch.action, extras), goal, valid)
        values = online.forward(batch.obs, None, extras)[0]
        return self._compare(online, batch, values, pick(online, values, batch.action), goal, valid)

    @torch.no_grad()
    def target(self, online: Network, target: Network, batch: TensorBatch) -> Tensor:
        """Gives `[rewards, atoms]`: the target for each entry of the batch's `reward`."""
        algorithm, reward, sizes = self._algorithm, batch.reward, online.task.action.branch_sizes
        selecting, valuing = (Extras(noise, batch.next_candidates) for noise in batch.noise[1:])
        if algorithm.munchausen:
            tau = algorithm.munchausen_tau
            now = branches.log_policy(target.mean_values(batch.obs, valuing), batch.legal, tau, sizes)
            reward = reward + self._bonus(now, batch.action, sizes)
            values = target.forward(batch.next_obs, None, valuing)[0]
            later = branches.log_policy(mean_of(values), batch.next_legal, tau, sizes)
            next_value = branches.soft_value(values, later, tau, sizes)
        elif algorithm.double:
            # One network selects the best legal action and the other values it (van Hasselt et al., 2016).
            best = _best_next(online.mean_values(batch.next_obs, selecting), batch, sizes)
            next_value = _value_of(target, batch.next_obs, best, valuing)
        else:
            values = target.forward(batch.next_obs, None, valuing)[0]
            next_value = pick(target, values, _best_next(mean_of(values), batch, sizes))
        if target.mixer is not None:
            next_value = target.mixer(next_value, batch.next_alive, batch.next_obs, batch.next_global_state)
        return td.td_target(reward, batch.discount, next_value)


def _gap_weights(online: Network, values: Tensor, taken: Tensor, legal: Tensor | None) -> Tensor:
    best = pick(online, values, branches.best_action(mean_of(values), legal, online.task.action.branch_sizes))
    return td.gap_weights((best - taken).squeeze(1) * online.value_unit, online.close_gap)


def _best_next(q: Tensor, batch: TensorBatch, sizes: branches.Sizes) -> Tensor:
    if batch.next_candidates:
        return best_candidate(q, batch.next_candidates.row, len(batch.next_obs))
    return branches.best_action(q, batch.next_legal, sizes)


def pick(network: Network, values: Tensor, action: Tensor) -> Tensor:
    return branches.value_of(values, action, network.task.action.branch_sizes) if values.ndim == 3 else values[action]


def _value_of(network: Network, obs: Tensor, action: Tensor, extras: Extras) -> Tensor:
    """Each candidate costs a pass through the head, so only the one in question is valued."""
    if extras.candidates is None:
        return pick(network, network.forward(obs, None, extras)[0], action)
    only = Candidates(*(field[action] for field in extras.candidates))
    return network.forward(obs, None, extras._replace(candidates=only))[0]
