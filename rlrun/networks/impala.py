"""The residual convolutions of IMPALA (Espeholt et al., 2018)."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.networks.convolutions import ImageEncoder

STAGE_CHANNELS = (16, 32, 32)
BLOCKS_PER_STAGE = 2


class ImpalaEncoder(ImageEncoder):
    """Each stage is a convolution, a max-pool that halves the image, and residual blocks of two convolutions."""

    def _add_layers(self, height: int, width: int, depth: int, generator: torch.Generator) -> int:
        for channels in STAGE_CHANNELS:
            for _ in range(1 + 2 * BLOCKS_PER_STAGE):
                self._add_convolution(depth, channels, 3, generator)
                depth = channels
            height, width = (height + 1) // 2, (width + 1) // 2
        return height * width * depth

    def _convolve(self, values: Tensor, layers: Iterator[tuple[Tensor, Tensor]]) -> Tensor:
        def next_layer(inputs: Tensor) -> Tensor:
            return functional.conv2d(inputs, *next(layers), padding=1)

        for _ in STAGE_CHANNELS:
            values = functional.max_pool2d(next_layer(values), 3, stride=2, padding=1)
            for _ in range(BLOCKS_PER_STAGE):
                values = values + next_layer(next_layer(values.relu()).relu_())
        return values.relu_()
