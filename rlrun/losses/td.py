"""Temporal-difference targets and losses, with one result for each row.

`values` are `[rows, actions, atoms]`: an action's quantiles, or its one value. `q` is their mean, `[rows, actions]`.
`legal` is a mask like `q`, or None where every action is legal.

`td.py`, `quantiles.py` and `munchausen.py` in `learners/fused/` compute the same rules in compiled form. Change both
together; tests/learners/test_agreement.py compares them.
"""

import torch
from torch import Tensor
from torch.nn import functional


def value_of(values: Tensor, action: Tensor) -> Tensor:
    """Picks each row's `action`, and gives `[rows, atoms]`."""
    return values.gather(1, action.view(-1, 1, 1).expand(-1, 1, values.shape[2])).squeeze(1)


def best_action(q: Tensor, legal: Tensor | None) -> Tensor:
    """Gives each row's legal action of highest value, and action 0 where none is legal."""
    return (q if legal is None else q.masked_fill(~legal, -torch.inf)).argmax(dim=1)


def log_policy(q: Tensor, legal: Tensor | None, tau: float) -> Tensor:
    """The log-softmax over the legal actions at temperature `tau`. It is finite, so a chance of 0 cancels it."""
    logits = q / tau
    return (logits if legal is None else logits.masked_fill(~legal, -1e30)).log_softmax(dim=1)


def soft_value(values: Tensor, log_chances: Tensor, tau: float) -> Tensor:
    """The policy's mean value plus `tau` times its entropy, `[rows, atoms]` (Vieillard et al., 2020)."""
    log_chances = log_chances.unsqueeze(2)
    return (log_chances.exp() * (values - tau * log_chances)).sum(dim=1)


def munchausen_bonus(log_chance: Tensor, *, alpha: float, tau: float, floor: float) -> Tensor:
    """The scaled log-probability of the action taken, which is added to the reward (Vieillard et al., 2020)."""
    return alpha * (tau * log_chance).clamp(min=floor)


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """The target of Mnih et al., 2015, `[rows, atoms]`. `discount` is gamma to the power n, or 0 after termination."""
    return torch.addcmul(reward.unsqueeze(1), discount.unsqueeze(1), next_value)


def td_loss(taken: Tensor, target: Tensor, kind: str) -> Tensor:
    """The Huber loss is half the squared error up to an error of 1, and linear beyond. MSE is the squared error."""
    if kind == "huber":
        return functional.huber_loss(taken, target, reduction="none")
    return functional.mse_loss(taken, target, reduction="none")


def gap_weights(gap: Tensor, close_gap: Tensor) -> Tensor:
    """Is 1 for an action whose value is within `close_gap` of the best one's, and falls with the cube beyond.

    The weight follows the prediction and not the target, so each value's optimum is still the mean of its targets.
    """
    return (close_gap / torch.maximum(gap, close_gap)) ** 3


def quantile_loss(taken: Tensor, target: Tensor) -> Tensor:
    """The quantile Huber loss (Dabney et al., 2018): a sum over predicted quantiles of the mean over the target's."""
    count = taken.shape[1]
    levels = (torch.arange(count, device=taken.device).unsqueeze(1) + 0.5) / count
    pairs = (*taken.shape, target.shape[1])
    predicted, sample = taken.unsqueeze(2).expand(pairs), target.unsqueeze(1).expand(pairs)
    tilt = torch.where(sample < predicted, 1 - levels, levels)
    return (tilt * td_loss(predicted, sample, "huber")).mean(dim=2).sum(dim=1)


def mean_over(values: Tensor, valid: Tensor | None) -> Tensor:
    """The mean of the entries that `valid` marks or counts, or of all."""
    return values.mean() if valid is None else (values * valid).sum() / valid.sum().clamp(min=1)
