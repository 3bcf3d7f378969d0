"""One value for each action (Mnih et al., 2015)."""

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.values.kind import ValueKind


class Scalar(ValueKind):
    weighs_by_gaps = True

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("support", torch.ones(1), persistent=False)

    def expected(self, atoms: Tensor) -> Tensor:
        return atoms.squeeze(-1)

    def loss(self, taken: Tensor, target: Tensor, error: str) -> tuple[Tensor, Tensor]:
        """The Huber loss is half the squared error up to an error of 1, and linear beyond. MSE is the squared error."""
        value, goal = taken.squeeze(1), target.squeeze(1)
        loss_of = functional.huber_loss if error == "huber" else functional.mse_loss
        return loss_of(value, goal, reduction="none"), value.detach() - goal
