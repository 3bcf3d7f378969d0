"""Scales images down before they are stored. The exports repeat the arithmetic, which is exact for bytes."""

import math
from functools import cache
from typing import Any

import numpy as np
from msgspec import Struct

from rlrun.records import Array

AUTO_PIXELS = 48 * 48  # the most that `network.image_size: auto` keeps
SCREEN_FROM = 24  # the shortest side of a screen; smaller images are grids
CLASSIC_SCREEN_FROM = 64  # the shortest side at which a given `network.image_size` takes the classic convolutions
LUMA, LUMA_SUM = (77, 150, 29), 256  # the weights of ITU-R BT.601


def has_channels_first(shape: tuple[int, ...], channels: str) -> bool:
    if len(shape) == 2 or channels != "auto":
        return len(shape) == 2 or channels == "first"
    return shape[0] != shape[1] and (shape[1] == shape[2] or shape[0] < shape[2])


def sides_of(shape: tuple[int, ...], channels_first: bool) -> tuple[int, int, int]:
    """Gives the height, the width and the channels."""
    first, second, third = (1, *shape)[-3:]
    return (second, third, first) if channels_first else (first, second, third)


def auto_size(height: int, width: int) -> tuple[int, int]:
    """Divides both sides by the least whole number that leaves `AUTO_PIXELS`. No side falls below a screen's."""
    factor = math.ceil(math.sqrt(height * width / AUTO_PIXELS))
    return max(height // factor, min(height, SCREEN_FROM)), max(width // factor, min(width, SCREEN_FROM))


@cache
def edges(given: int, stored: int) -> Array:
    """Gives where each stored pixel's part of a side begins, and then the side's end."""
    return np.arange(stored + 1) * given // stored


class Shrinking(Struct, frozen=True):
    """From the environment's `shape` to `size`. Each stored pixel is the mean of a block, and bytes are rounded."""

    shape: tuple[int, ...]
    channels_first: bool
    size: tuple[int, int]
    grayscale: bool

    @property
    def stored_shape(self) -> tuple[int, ...]:
        depth = () if len(self.shape) == 2 else (1 if self.grayscale else sides_of(self.shape, self.channels_first)[2],)
        return (*depth, *self.size) if self.channels_first else (*self.size, *depth)

    @property
    def edges(self) -> tuple[Array, Array]:
        height, width, _ = sides_of(self.shape, self.channels_first)
        return edges(height, self.size[0]), edges(width, self.size[1])

    def apply(self, images: Array, is_bytes: bool) -> Array:
        """From `[count, *shape]` to `[count, stored values]`."""
        images = images.reshape(len(images), *(1, *self.shape)[-3:])
        down, across = self.edges
        rows_axis = 2 if self.channels_first else 1
        sums = _block_sums(_block_sums(images, down, rows_axis, is_bytes), across, rows_axis + 1, is_bytes)
        counts = np.outer(np.diff(down), np.diff(across)).astype(sums.dtype)
        means = _divided(sums, counts if self.channels_first else counts[..., None], is_bytes)
        if self.grayscale:
            colours = np.moveaxis(means, 1, -1) if self.channels_first else means
            means = _divided(colours @ np.array(LUMA, np.uint32 if is_bytes else means.dtype), LUMA_SUM, is_bytes)
        return means.reshape(len(images), -1)


def _block_sums(values: Array, edges: Array, axis: int, is_bytes: bool) -> Array:
    """Adds each block's first lines, then its second ones, and so on. That is far faster than `np.add.reduceat`."""
    lengths = np.diff(edges)
    shortest = int(lengths.min())
    is_even = shortest == lengths.max()
    before: Any = (slice(None),) * axis
    fits_16_bits = values.dtype == np.uint8 and shortest < 256

    def lines(offset: int) -> Array:
        return values[(*before, slice(offset, None, shortest) if is_even else edges[:-1] + offset)]

    sums: Array = lines(0).astype(np.uint16 if fits_16_bits else np.uint32 if is_bytes else np.float64)
    for offset in range(1, shortest):
        np.add(sums, lines(offset), out=sums, casting="unsafe")
    if len(longer := np.flatnonzero(lengths > shortest)):
        sums[(*before, longer)] += values[(*before, edges[longer] + shortest)].astype(sums.dtype)
    return sums


def _divided(sums: Array, counts: Any, is_bytes: bool) -> Array:
    return np.asarray((sums + counts // 2) // counts if is_bytes else sums / counts)
