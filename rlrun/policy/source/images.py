"""An image's way to its features, in primitives: scaling it down, and the convolutions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from rlrun.networks.convolutions import ImageEncoder
from rlrun.networks.impala import BLOCKS_PER_STAGE, STAGE_CHANNELS, ImpalaEncoder
from rlrun.policy.source.layers import activate, add, copy, fill, weight_of
from rlrun.policy.source.primitives import Code, Expression, Index, View, call, expression_of
from rlrun.spaces.images import LUMA, LUMA_SUM, sides_of
from rlrun.spaces.observations import Part

Layer = tuple[Tensor, Tensor]
"""A convolution's kernels, `[channels, size, size, depth]`, and biases."""


class Image(NamedTuple):
    values: View
    height: int
    width: int
    depth: int
    channels_first: bool = False

    def at(self, y: Index, x: Index, channel: Index) -> Expression:
        if self.channels_first:
            return self.values[(channel * self.height + y) * self.width + x]
        return self.pixel(y, x)[channel]

    def pixel(self, y: Index, x: Index) -> View:
        """Its channels, if they come last."""
        return self.values.row(y * self.width + x, self.depth)

    def places(self, code: Code) -> Iterator[tuple[Index, Index]]:
        for y in code.loop(self.height):
            for x in code.loop(self.width):
                yield y, x


def _new_image(code: Code, height: int, width: int, depth: int) -> Image:
    return Image(code.buffer("image", height * width * depth), height, width, depth)


def image_features(code: Code, frames: View, frame_width: int, stack: int, encoder: ImageEncoder) -> View:
    """`frames` begins at the oldest image, as the environment gives it. The next one lies `frame_width` further."""
    part = encoder.part
    sides = (encoder.height, encoder.width, encoder.depth, encoder.channels_first)
    stacked = _new_image(code, encoder.height, encoder.width, stack * encoder.depth)
    background = Image(weight_of(code, "background", encoder.background), *sides) if part.is_screen else None
    for age in code.loop(stack):
        frame = frames.row(age, frame_width)
        stored = Image(shrunk(code, frame, part) if part.shrinking else frame, *sides)
        for y, x in stored.places(code):
            for channel in code.loop(stored.depth):
                value = stored.at(y, x, channel) - (background.at(y, x, channel) if background else 0)
                code.set(stacked.at(y, x, age * stored.depth + channel), value)
    kernels = [encoder.weights[0] * encoder.gain, *list(encoder.weights)[1:]]
    layers = zip(kernels, encoder.biases, strict=True)
    if isinstance(encoder, ImpalaEncoder):
        return _impala(code, stacked, layers).values
    for layer, stride in zip(layers, encoder.strides, strict=True):
        stacked = _convolved(code, stacked, layer, stride)
        activate(code, stacked.values, "relu")
    return stacked.values


def shrunk(code: Code, frame: View, part: Part) -> View:
    """Does what `Shrinking.apply` does."""
    assert part.shrinking
    is_first = part.shrinking.channels_first
    given = Image(frame, *sides_of(part.given_shape, is_first), is_first)
    stored = Image(code.buffer("shrunk", part.width), *sides_of(part.shape, is_first), is_first)
    down, across = (code.table("edges", edges) for edges in part.shrinking.edges)

    def divided(total: Expression, count: Expression | float) -> Expression:
        return call("floor", total / count + 0.5) if part.stored_as == np.uint8 else total / count

    def block_mean(y: Index, x: Index, channel: Index) -> Expression:
        total = code.variable("total", 0.0)
        for row in code.loop(down[y + 1], start=down[y]):
            for column in code.loop(across[x + 1], start=across[x]):
                code.add(total, given.at(row, column, channel))
        return divided(total, count)

    for y, x in stored.places(code):
        count = code.variable("count", (down[y + 1] - down[y]) * (across[x + 1] - across[x]) + 0.0)
        if part.shrinking.grayscale:
            red, green, blue = (block_mean(y, x, channel) * weight for channel, weight in enumerate(LUMA))
            code.set(stored.at(y, x, 0), divided(red + green + blue, LUMA_SUM))
        else:
            for channel in code.loop(stored.depth):
                code.set(stored.at(y, x, channel), block_mean(y, x, channel))
    return stored.values


def _impala(code: Code, image: Image, layers: Iterator[Layer]) -> Image:
    for _ in STAGE_CHANNELS:
        image = _max_pooled(code, _convolved(code, image, next(layers), padding=1))
        for _ in range(BLOCKS_PER_STAGE):
            residual = _new_image(code, image.height, image.width, image.depth)
            copy(code, residual.values, image.values)
            for _ in range(2):
                activate(code, residual.values, "relu")
                residual = _convolved(code, residual, next(layers), padding=1)
            add(code, image.values, residual.values)
    activate(code, image.values, "relu")
    return image


def _convolved(code: Code, image: Image, layer: Layer, stride: int = 1, padding: int = 0) -> Image:
    channels, size = layer[0].shape[:2]
    kernels = weight_of(code, "kernels", layer[0].permute(1, 2, 3, 0))
    bias = weight_of(code, "bias", layer[1])
    result = _slid_over(code, image, size, stride, padding, channels)
    for y, x in result.places(code):
        copy(code, result.pixel(y, x), bias)
        for place, pixel in _window(code, image, y * stride - padding, x * stride - padding, size, padding):
            code.add_product(result.pixel(y, x), pixel, kernels.row(place, image.depth * channels))
    return result


def _max_pooled(code: Code, image: Image) -> Image:
    result = _slid_over(code, image, 3, 2, 1, image.depth)
    for y, x in result.places(code):
        highest = result.pixel(y, x)
        fill(code, highest, -np.inf)
        for _, pixel in _window(code, image, y * 2 - 1, x * 2 - 1, 3, 1):
            for i in code.loop(image.depth):
                code.set(highest[i], call("max", highest[i], pixel[i]))
    return result


def _slid_over(code: Code, image: Image, size: int, stride: int, padding: int, depth: int) -> Image:
    """Gives a new image with a pixel for each place of a window."""
    height, width = ((side + 2 * padding - size) // stride + 1 for side in (image.height, image.width))
    return _new_image(code, height, width, depth)


def _window(code: Code, image: Image, top: Index, left: Index, size: int, padding: int) -> Iterator[tuple[Index, View]]:
    """Loops over the pixels of a square, each with its place in the square. It leaves out the padding."""
    for down in code.loop(size):
        y = expression_of(top + down)
        with code.when((y >= 0) & (y < image.height) if padding else None):
            for across in code.loop(size):
                x = expression_of(left + across)
                with code.when((x >= 0) & (x < image.width) if padding else None):
                    yield down * size + across, image.pixel(y, x)
