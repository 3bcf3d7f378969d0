"""Targets and losses as pure functions of tensors, unreduced."""

import torch
from torch import Tensor
from torch.nn import functional


def bootstrap_value(selecting_q: Tensor, valuing_q: Tensor, legal: Tensor | None) -> Tensor:
    """One array selects the best legal action and another values it (van Hasselt et al., 2016).

    Plain DQN passes the target network's for both. Finite even where no action is legal.
    """
    if legal is not None:
        selecting_q = selecting_q.masked_fill(~legal, -torch.inf)
    return valuing_q.gather(-1, selecting_q.argmax(dim=-1, keepdim=True)).squeeze(-1)


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """Mnih et al., 2015, with gamma, the window's length and termination folded into `discount`."""
    return torch.addcmul(reward, discount, next_value)


def td_loss(q_taken: Tensor, target: Tensor, kind: str) -> Tensor:
    """Huber: half the squared error up to 1, and linear beyond. MSE: the squared error."""
    if kind == "huber":
        return functional.huber_loss(q_taken, target, reduction="none")
    return functional.mse_loss(q_taken, target, reduction="none")
