"""Temporal-difference targets and weights, with one result for each row.

`learners/fused/td.py` has compiled twins. Change both together; tests/learners/test_agreement.py compares them.
"""

import torch
from torch import Tensor


def munchausen_bonus(log_chance: Tensor, *, alpha: float, tau: float, floor: float) -> Tensor:
    """The scaled log-probability of the action taken, which is added to the reward (Vieillard et al., 2020)."""
    return alpha * (tau * log_chance).clamp(min=floor)


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """The target of Mnih et al., 2015, `[rows, samples]`. `discount` is gamma to the n, or 0 after termination."""
    return torch.addcmul(reward.unsqueeze(1), discount.unsqueeze(1), next_value)


def gap_weights(gap: Tensor, close_gap: Tensor) -> Tensor:
    """Is 1 for an action whose value is within `close_gap` of the best one's, and falls with the cube beyond.

    The weight follows the prediction and not the target, so each value's optimum is still the mean of its targets.
    """
    return (close_gap / torch.maximum(gap, close_gap)) ** 3


def mean_over(values: Tensor, valid: Tensor | None) -> Tensor:
    """The mean of the entries that `valid` marks or counts, or of all."""
    return values.mean() if valid is None else (values * valid).sum() / valid.sum().clamp(min=1)
