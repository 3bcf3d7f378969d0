"""One step of Adam (Kingma and Ba, 2015) on a flat buffer, with the rate and the step's number as tensors."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlrun.learners.learner import ADAM_BETAS

AdamStep = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, float], None]
"""Takes the weights, the gradient, both moments, the step's number from 1, the rate and epsilon."""


def adam_step() -> AdamStep:
    """Gives torch's fused operation if it works as expected. It is private, so a later torch may change it."""
    results = []
    for step in (_fused, _plain):
        weights, moments = torch.ones(1), torch.full((2, 1), 0.25)
        try:
            step(weights, torch.ones(1), moments, torch.tensor(2.0), torch.tensor(0.5), 0.1)
        except (AttributeError, TypeError, RuntimeError):
            return _plain
        results.append(torch.cat((weights, *moments)))
    return _fused if torch.allclose(results[0], results[1], rtol=1e-3) else _plain


def _fused(weights: Tensor, gradient: Tensor, moments: Tensor, number: Tensor, lr: Tensor, eps: float) -> None:
    """This is the operation behind `torch.optim.Adam(fused=True)`, whose module takes over a second to load."""
    tensors = ([weights], [gradient], [moments[0]], [moments[1]])
    beta1, beta2 = ADAM_BETAS
    torch._fused_adam_(
        *tensors,
        [],
        [number],
        lr=lr,
        beta1=beta1,
        beta2=beta2,
        eps=eps,
        weight_decay=0.0,
        amsgrad=False,
        maximize=False,
    )


def _plain(weights: Tensor, gradient: Tensor, moments: Tensor, number: Tensor, lr: Tensor, eps: float) -> None:
    mean = moments[0].lerp_(gradient, 1 - ADAM_BETAS[0]) / (1 - ADAM_BETAS[0] ** number)
    square = moments[1].lerp_(gradient.square(), 1 - ADAM_BETAS[1]) / (1 - ADAM_BETAS[1] ** number)
    weights.sub_(lr * mean / (square.sqrt() + eps))
