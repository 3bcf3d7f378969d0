"""What the layers share: one pass of a network over some rows, and the activations that go from layer to layer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from torch import nn

from rlrun.kernels.compiled import step_kernel
from rlrun.kernels.program import Count
from rlrun.learners.fused.products import ProductProgram, floats
from rlrun.records import Array

ZERO, ONE = np.float32(0), np.float32(1)


class Activations:
    """`values`, `[rows, width]`, and `delta`, which is the loss's gradient in them.

    Each row is followed by a 1, and a layer's bias follows its weight. So one product applies both, and one product
    gives both gradients.
    """

    def __init__(self, padded: Array, padded_delta: Array, width: int, is_input: bool = False) -> None:
        self.padded, self.padded_delta = padded, padded_delta
        self.width = width
        self.is_input = is_input
        self.values, self.delta = padded[:, :width], padded_delta[:, :width]
        self.with_ones = padded[:, : width + 1]
        self.has_zeros = False  # whether a ReLU has left zeros in the values and in their gradient

    @classmethod
    def hidden(cls, rows: int, width: int, is_input: bool = False) -> "Activations":
        """Makes rows that a layer will read. An input gets no `delta`, since nothing needs its gradient."""
        stride = width + 1 if is_input else (width + 16) // 16 * 16
        padded = floats(rows, stride)
        padded[:, width] = 1
        return cls(padded, floats(0 if is_input else rows, stride), width, is_input)

    @classmethod
    def output(cls, rows: int, width: int) -> "Activations":
        """Makes rows without the 1, for results that no layer reads."""
        return cls(floats(rows, width), floats(rows, width), width)


class Weights:
    """A network with its parameters' values as one flat array, in their own order, and where to put their gradient."""

    def __init__(self, network: Any, flat: Array, gradient: Array | None = None) -> None:
        self.network = network
        self.flat, self.gradient = flat, gradient
        parameters = list(network.parameters())
        starts = accumulate((parameter.numel() for parameter in parameters), initial=0)
        self._starts = dict(zip(map(id, parameters), starts, strict=False))

    def place_of(self, *parameters: nn.Parameter) -> slice:
        """Gives the range from the first of these parameters to the last."""
        return slice(self._starts[id(parameters[0])], self._starts[id(parameters[-1])] + parameters[-1].numel())

    def views(self, *parameters: nn.Parameter) -> tuple[Array, Array]:
        """Gives the values of neighbouring parameters, flat, and their gradient, which may be a scratch array."""
        values = self.flat[place := self.place_of(*parameters)]
        return values, np.empty_like(values) if self.gradient is None else self.gradient[place]


@dataclass
class Pass:
    """A layer adds its forward steps to `program` at once, and leaves a function on `tape` that adds its backward ones.

    The pass has room for `capacity` rows. It computes `rows` of them, and learns from the first `learned_rows`.
    """

    program: ProductProgram
    weights: Weights
    capacity: int
    rows: Count
    learned_rows: Count
    noise: Array | None = None
    """`[rows or 1, width]`: the noise of the layers that are still to be added."""
    tape: list[Callable[[], None]] = field(default_factory=list)

    def on_backward(self, kernel: Callable[..., None], *arguments: Any) -> None:
        self.tape.append(lambda: self.program.add(kernel, *arguments))

    def row_parts(self, units: Activations) -> Iterator[tuple[Count, Count]]:
        """Divides the rows of a sweep over `units` among the program's threads."""
        return self.program.row_parts(self.rows, self.learned_rows, units.values.size // 4)

    def learned_parts(self, units: Activations) -> Iterator[tuple[Count, Count]]:
        return self.program.row_parts(self.learned_rows, None, units.values.size // 4)

    def backward(self) -> None:
        """Adds the steps from the last layer's `delta` to the gradient of every weight in the pass."""
        for add_steps in reversed(self.tape):
            add_steps()


@step_kernel
def clear(flat: Array, rows: int, stride: int) -> None:
    for index in range(rows * stride):
        flat[index] = ZERO
