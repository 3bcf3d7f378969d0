"""Convolutions over a stack of images. The images' size chooses the layers."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.networks.dense import uniform_parameter
from rlrun.records import Array
from rlrun.spaces.images import sides_of
from rlrun.spaces.observations import Part

# Each layer's channels, kernel and stride, from Mnih et al., 2015, and for small grids Young and Tian, 2019.
CLASSIC = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALL = ((16, 3, 1),)
SCREEN = ((16, 4, 2), (32, 4, 2))
CLASSIC_FROM = 36  # the shortest side that the classic layers fit
LARGEST_CONTRAST = 5.0  # what the pixel that lies furthest from a screen's background is scaled to
_LEAST_RANGE = 1 / 16  # That distance counts as at least this share of the brightest value.


class ImageEncoder(nn.Module):
    """Convolves one image of an observation. Channels come last in memory, which is fastest on CPUs and GPUs.

    The first layer sees `(pixels - background) * gain`. Both are fitted for a screen, and else they only scale bytes.
    The convolutions compute in `dtype`, while the weights and the outputs stay float32.
    """

    dtype = torch.float32
    background: Tensor
    gain: Tensor

    def __init__(self, part: Part, stack: int, channels: str, generator: torch.Generator) -> None:
        super().__init__()
        self.part = part
        self._shape = (1, *part.shape)[-3:]
        self.channels_first = part.has_channels_first(channels)
        self.height, self.width, self.depth = sides_of(part.shape, self.channels_first)
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        self.strides: list[int] = []
        self.outputs = self._add_layers(self.height, self.width, self.depth * stack, generator)
        self.register_buffer("background", torch.zeros(part.width), persistent=part.is_screen)
        self.register_buffer("gain", torch.full((1,), part.scale), persistent=part.is_screen)

    def fit(self, frames: Array) -> None:
        """Takes the mean of these frames, `[rows, pixels]`, for a screen's background."""
        if self.part.is_screen and len(frames):
            mean = frames.mean(axis=0, dtype=np.float64)
            furthest = np.maximum(frames.max(axis=0) - mean, mean - frames.min(axis=0)).max()
            brightest = 1 / self.part.scale if frames.dtype == np.uint8 else np.abs(mean).max()
            self.background.copy_(torch.from_numpy(mean))
            self.gain.fill_(LARGEST_CONTRAST / (max(furthest, _LEAST_RANGE * brightest) or LARGEST_CONTRAST))

    def forward(self, stacks: Tensor) -> Tensor:
        """From stored `[rows, stack, pixels]` to `[rows, outputs]`. This is the one place where pixels are scaled."""
        stacks = stacks - self.background if self.part.is_screen else stacks
        images = stacks.view(*stacks.shape[:2], *self._shape)
        if self.channels_first:
            pixels = torch.stack(images.flatten(1, 2).unbind(1), dim=3)
        else:
            pixels = torch.cat(images.unbind(1), dim=3)
        # Scaling the first kernels gives the same as scaling the pixels, which are a hundred times as many.
        weights = [weight * self.gain if index == 0 else weight for index, weight in enumerate(self.weights)]
        pairs = zip(weights, self.biases, strict=True)
        layers = ((weight.permute(0, 3, 1, 2).to(self.dtype), bias.to(self.dtype)) for weight, bias in pairs)
        values = self._convolve(pixels.to(self.dtype).permute(0, 3, 1, 2), layers)
        return values.permute(0, 2, 3, 1).flatten(1).float()

    def _add_layers(self, height: int, width: int, depth: int, generator: torch.Generator) -> int:
        """Adds the convolutions for an image of this size, and gives their number of outputs."""
        layers = SCREEN if self.part.is_screen else CLASSIC if min(height, width) >= CLASSIC_FROM else SMALL
        for channels, size, stride in layers:
            size = min(size, height, width)
            self._add_convolution(depth, channels, size, generator)
            self.strides.append(stride)
            height, width, depth = (height - size) // stride + 1, (width - size) // stride + 1, channels
        return height * width * depth

    def _add_convolution(self, depth: int, channels: int, size: int, generator: torch.Generator) -> None:
        self.weights.append(uniform_parameter((channels, size, size, depth), size * size * depth, generator))
        self.biases.append(uniform_parameter((channels,), size * size * depth, generator))

    def _convolve(self, values: Tensor, layers: Iterator[tuple[Tensor, Tensor]]) -> Tensor:
        for (weight, bias), stride in zip(layers, self.strides, strict=True):
            values = functional.conv2d(values, weight, bias, stride).relu_()
        return values
