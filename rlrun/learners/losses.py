"""Targets and losses as pure functions of tensors, unreduced.

`atoms` are `[rows, actions, atoms]`: an action's quantiles, or its one value. `q` is their mean, `[rows, actions]`.
"""

import torch
from torch import Tensor
from torch.nn import functional


def atoms_of(atoms: Tensor, action: Tensor) -> Tensor:
    return atoms.gather(1, action.view(-1, 1, 1).expand(-1, 1, atoms.shape[2])).squeeze(1)


def greedy_value(selecting_q: Tensor, valuing_atoms: Tensor, legal: Tensor | None) -> Tensor:
    """One array selects the best legal action and another values it (van Hasselt et al., 2016).

    Plain DQN passes the target network's for both. Finite even where no action is legal.
    """
    if legal is not None:
        selecting_q = selecting_q.masked_fill(~legal, -torch.inf)
    return atoms_of(valuing_atoms, selecting_q.argmax(dim=1))


def log_policy(q: Tensor, legal: Tensor | None, tau: float) -> Tensor:
    """Of the softmax over the legal actions at temperature `tau`. Finite, so that a chance of 0 cancels it."""
    logits = q / tau
    return (logits if legal is None else logits.masked_fill(~legal, -1e30)).log_softmax(dim=1)


def soft_value(atoms: Tensor, log_chances: Tensor, tau: float) -> Tensor:
    """The policy's mean value plus its entropy (Vieillard et al., 2020)."""
    log_chances = log_chances.unsqueeze(2)
    return (log_chances.exp() * (atoms - tau * log_chances)).sum(dim=1)


def munchausen_bonus(log_chances: Tensor, action: Tensor, *, alpha: float, tau: float, floor: float) -> Tensor:
    """Added to the reward (Vieillard et al., 2020)."""
    return alpha * (tau * log_chances.gather(1, action.unsqueeze(1)).squeeze(1)).clamp(min=floor)


def td_target(reward: Tensor, discount: Tensor, next_atoms: Tensor) -> Tensor:
    """Mnih et al., 2015, with gamma, the window's length and termination folded into `discount`."""
    return torch.addcmul(reward.unsqueeze(1), discount.unsqueeze(1), next_atoms)


def td_loss(taken: Tensor, target: Tensor, kind: str) -> Tensor:
    """Huber: half the squared error up to 1, and linear beyond. MSE: the squared error."""
    if kind == "huber":
        return functional.huber_loss(taken, target, reduction="none")
    return functional.mse_loss(taken, target, reduction="none")


def quantile_loss(taken: Tensor, target: Tensor) -> Tensor:
    """Quantile Huber loss: summed over the predicted quantiles, averaged over the target's (Dabney et al., 2018)."""
    count = taken.shape[1]
    levels = (torch.arange(count, device=taken.device).unsqueeze(1) + 0.5) / count
    pairs = (*taken.shape, target.shape[1])
    predicted, sample = taken.unsqueeze(2).expand(pairs), target.unsqueeze(1).expand(pairs)
    tilt = torch.where(sample < predicted, 1 - levels, levels)
    return (tilt * td_loss(predicted, sample, "huber")).mean(dim=2).sum(dim=1)


def mean_over(values: Tensor, valid: Tensor | None) -> Tensor:
    return values.mean() if valid is None else (values * valid).sum() / valid.sum().clamp(min=1)


def highest_in_lists(values: Tensor, owner: Tensor, lists: int) -> Tensor:
    """`values` are several lists end to end, and `owner` says which list each is in."""
    return values.new_full((lists,), -torch.inf).scatter_reduce_(0, owner, values, "amax")


def best_in_lists(values: Tensor, owner: Tensor, lists: int) -> Tensor:
    """The place of each list's first highest value; one of its own even where values are not finite."""
    places = torch.arange(len(values), device=values.device)
    is_beaten = values < highest_in_lists(values, owner, lists)[owner]
    return places.new_full((lists,), len(values)).scatter_reduce_(
        0, owner, places.masked_fill(is_beaten, len(values)), "amin"
    )


def cql_penalty(values: Tensor, owner: Tensor, taken: Tensor) -> Tensor:
    """The log-sum-exp over each legal list, less the logged action's value (Kumar et al., 2020)."""
    highest = highest_in_lists(values.detach(), owner, len(taken))
    return torch.zeros_like(taken).index_add(0, owner, (values - highest[owner]).exp()).log() + highest - taken
