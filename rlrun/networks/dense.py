"""A fully connected layer, plain or noisy, and the activations that follow it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

LAYER_NORM_EPS = 1e-5
INITIAL_SIGMA = 0.5
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu_, "tanh": torch.tanh, "silu": functional.silu}


def uniform_parameter(shape: tuple[int, ...], inputs: int, generator: torch.Generator) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator))


class Dense(nn.Module):
    """`weight` is `[inputs, outputs]`, so that a one-hot input selects a contiguous row.

    The layer after convolutions is `transposed`: with so many inputs, its products are much faster that way.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        generator: torch.Generator,
        *,
        normalized: bool | None = False,
        noisy: bool = False,
        transposed: bool = False,
    ) -> None:
        super().__init__()
        self.is_transposed = transposed
        shape = (outputs, inputs) if transposed else (inputs, outputs)
        self.weight = uniform_parameter(shape, inputs, generator)
        self.bias = uniform_parameter((outputs,), inputs, generator)
        if noisy:
            self.weight_sigma = nn.Parameter(torch.full(shape, INITIAL_SIGMA * inputs**-0.5))
            self.bias_sigma = nn.Parameter(torch.full((outputs,), INITIAL_SIGMA * inputs**-0.5))
        self.norm = nn.LayerNorm(outputs, eps=LAYER_NORM_EPS) if normalized else None
        self.noise_width = inputs + outputs if noisy else 0

    def forward(self, inputs: Tensor, noise: Tensor | None = None) -> Tensor:
        """`noise`, `[rows or 1, ...]`, begins with a factor for each input and output (Fortunato et al., 2018).

        Without it the layer takes its mean weights. Whole numbers as `inputs` are indices of one-hot rows.
        """
        if inputs.is_floating_point():
            outputs = self._affine(inputs, self.weight, self.bias)
        else:
            outputs = functional.embedding(inputs[:, 0], self.weight) + self.bias
        if noise is not None:
            into, out_of = noise[:, : inputs.shape[1]], noise[:, inputs.shape[1] : self.noise_width]
            outputs = torch.addcmul(outputs, self._affine(inputs * into, self.weight_sigma, self.bias_sigma), out_of)
        return outputs if self.norm is None else self.norm.forward(outputs)

    def _affine(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.addmm(bias, inputs, weight.T if self.is_transposed else weight)
