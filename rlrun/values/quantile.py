"""Evenly spaced quantiles of each action's return (Dabney et al., 2018)."""

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.values.kind import ValueKind


class Quantile(ValueKind):
    def __init__(self, quantiles: int) -> None:
        super().__init__()
        self.register_buffer("support", torch.full((quantiles,), 1 / quantiles), persistent=False)

    def expected(self, atoms: Tensor) -> Tensor:
        return atoms.mean(dim=-1)

    def loss(self, taken: Tensor, target: Tensor, error: str) -> tuple[Tensor, Tensor]:
        """The quantile Huber loss: a sum over the predicted quantiles of the mean over the target's."""
        levels = (torch.arange(self.atoms, device=taken.device).unsqueeze(1) + 0.5) / self.atoms
        pairs = (*taken.shape, target.shape[1])
        predicted, sample = taken.unsqueeze(2).expand(pairs), target.unsqueeze(1).expand(pairs)
        tilt = torch.where(sample < predicted, 1 - levels, levels)
        loss = (tilt * functional.huber_loss(predicted, sample, reduction="none")).mean(dim=2).sum(dim=1)
        return loss, loss.detach()
