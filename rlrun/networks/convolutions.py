"""Convolutions over a stack of images. The images' size chooses the layers."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.networks.dense import uniform_parameter
from rlrun.spaces.observations import Part

# Each layer's channels, kernel and stride, from Mnih et al., 2015, and for small grids Young and Tian, 2019.
CLASSIC = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALL = ((16, 3, 1),)
CLASSIC_FROM = 36  # the shortest side that the classic layers fit


def has_channels_first(shape: tuple[int, ...], channels: str) -> bool:
    if len(shape) == 2 or channels != "auto":
        return len(shape) == 2 or channels == "first"
    return shape[0] != shape[1] and (shape[1] == shape[2] or shape[0] < shape[2])


class ImageEncoder(nn.Module):
    """Convolves one image of an observation. Channels come last in memory, which is fastest on CPUs and GPUs.

    The convolutions compute in `dtype`, while the weights and the outputs stay float32.
    """

    dtype = torch.float32

    def __init__(self, part: Part, stack: int, channels: str, generator: torch.Generator) -> None:
        super().__init__()
        self._shape = (1, *part.shape)[-3:]
        self._scale = part.scale
        self._channels_first = has_channels_first(part.shape, channels)
        height, width, depth = (*self._shape[1:], self._shape[0]) if self._channels_first else self._shape
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        self._strides: list[int] = []
        self.outputs = self._add_layers(height, width, depth * stack, generator)

    def forward(self, stacks: Tensor) -> Tensor:
        """From stored `[rows, stack, pixels]` to `[rows, outputs]`. This is the one place where pixels are scaled."""
        images = stacks.view(*stacks.shape[:2], *self._shape)
        if self._channels_first:
            pixels = torch.stack(images.flatten(1, 2).unbind(1), dim=3)
        else:
            pixels = torch.cat(images.unbind(1), dim=3)
        # Scaling the first kernels gives the same as scaling the pixels, which are a hundred times as many.
        weights = [weight * self._scale if index == 0 else weight for index, weight in enumerate(self.weights)]
        pairs = zip(weights, self.biases, strict=True)
        layers = ((weight.permute(0, 3, 1, 2).to(self.dtype), bias.to(self.dtype)) for weight, bias in pairs)
        values = self._convolve(pixels.to(self.dtype).permute(0, 3, 1, 2), layers)
        return values.permute(0, 2, 3, 1).flatten(1).float()

    def _add_layers(self, height: int, width: int, depth: int, generator: torch.Generator) -> int:
        """Adds the convolutions for an image of this size, and gives their number of outputs."""
        for channels, size, stride in CLASSIC if min(height, width) >= CLASSIC_FROM else SMALL:
            size = min(size, height, width)
            self._add_convolution(depth, channels, size, generator)
            self._strides.append(stride)
            height, width, depth = (height - size) // stride + 1, (width - size) // stride + 1, channels
        return height * width * depth

    def _add_convolution(self, depth: int, channels: int, size: int, generator: torch.Generator) -> None:
        self.weights.append(uniform_parameter((channels, size, size, depth), size * size * depth, generator))
        self.biases.append(uniform_parameter((channels,), size * size * depth, generator))

    def _convolve(self, values: Tensor, layers: Iterator[tuple[Tensor, Tensor]]) -> Tensor:
        for (weight, bias), stride in zip(layers, self._strides, strict=True):
            values = functional.conv2d(values, weight, bias, stride).relu_()
        return values
