"""The one small convolution over a grid of bytes, the twin of `ImageEncoder`. It skips the pixels that are 0."""

from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.kernels.compiled import inlined, row_of, step_kernel
from rlrun.learners.fused.passes import Activations, Pass, clear
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.vectors import Vectors
from rlrun.networks.convolutions import SMALL
from rlrun.records import Array
from rlrun.spaces.observations import Part

((_CHANNELS, _, _),) = SMALL


def convolution(run: Pass, network: Any, part: Part, observations: list[Array]) -> Activations:
    """Convolves arrays of observations, `[rows, stack * pixels]` each, which fill the pass's rows in turn."""
    encoder = network.torso.encoders[0]
    program = run.program
    _, size, _, depth = encoder.weights[0].shape
    # The kernels work on taps, `[size, size, depth, channels]`, so that a pixel adds to all channels at once.
    (weight, weight_gradient), (bias, bias_gradient) = map(run.weights.views, (encoder.weights[0], encoder.biases[0]))
    taps, taps_gradient = floats(2, size * size * depth * _CHANNELS)
    reach = _reach(part, network.config.frame_stack, network.config.channels, size)
    features = Activations.hidden(run.capacity, encoder.outputs)
    set_pixels = np.zeros(len(reach), np.int64)
    program.add(_rescale, taps.reshape(-1, _CHANNELS), weight.reshape(_CHANNELS, -1).T, float(part.scale))
    for values, obs in zip(np.split(features.values, len(observations)), observations, strict=True):
        program.add(_convolve, values, obs, reach, set_pixels, taps, bias)

    def backward() -> None:
        program.add(clear, taps_gradient, 1, len(taps_gradient))
        program.add(clear, bias_gradient, 1, _CHANNELS)
        learned = (features.delta, observations[0], run.learned_rows)
        program.add(_convolve_backward, *learned, reach, set_pixels, taps_gradient, bias_gradient)
        gradients = (weight_gradient.reshape(_CHANNELS, -1).T, taps_gradient.reshape(-1, _CHANNELS))
        program.add(_rescale, *gradients, float(part.scale))

    run.tape.append(backward)
    return features


def _reach(part: Part, stack: int, channels: str, size: int) -> Array:
    """Gives a row for each stored byte: how many outputs it reaches, then for each where it and its tap begin."""
    shape = (1, *part.shape)[-3:]
    frame, *axes = np.indices((stack, *shape)).reshape(4, -1, 1)
    order = (1, 2, 0) if part.has_channels_first(channels) else (0, 1, 2)
    (y, x, channel), (height, width, depth) = ([values[axis] for axis in order] for values in (axes, shape))
    down, across = np.indices((size, size)).reshape(2, 1, -1)
    is_inside = (y >= down) & (y - down <= height - size) & (x >= across) & (x - across <= width - size)
    output = (y - down) * (width - size + 1) + x - across
    tap = ((down * size + across) * stack + frame) * depth + channel
    inside_first = np.argsort(~is_inside, axis=1, kind="stable")
    pairs = np.stack([np.take_along_axis(start, inside_first, axis=1) * _CHANNELS for start in (output, tap)], axis=2)
    return np.column_stack((is_inside.sum(axis=1), pairs.reshape(len(pairs), -1))).astype(np.int32)


def _add_scaled(context: Any, total: Any, to: Any, source: Any, at: Any, factor: Any, keep: Any) -> Any:
    """Adds `factor` times one pixel's channels of `source` to those of `total`, or without `keep` replaces them.

    LLVM does not vectorize a loop that is so short.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ops = Vectors(builder, _CHANNELS)

        def address(position: int) -> Any:
            data = context.make_array(signature.args[position])(context, builder, arguments[position]).data
            return builder.ptrtoint(builder.gep(data, [arguments[position + 1]]), cgutils.intp_t)

        kept = builder.select(arguments[5], ops.load(address(0)), ops.floats(None))
        ops.store(builder.fadd(kept, builder.fmul(ops.spread(arguments[4]), ops.load(address(2)))), address(0))
        return context.get_dummy_value()

    return numba.void(total, numba.intp, source, numba.intp, numba.float32, numba.boolean), generate


_add_channels: Any = intrinsic(_add_scaled)


@step_kernel
def _rescale(target: Array, source: Array, scale: float) -> None:
    for tap in range(len(target)):
        for channel in range(_CHANNELS):
            target[tap, channel] = source[tap, channel] * scale


@step_kernel
def _convolve(features: Array, obs: Array, reach: Array, set_pixels: Array, taps: Array, bias: Array) -> None:
    for row in range(len(obs)):
        values, pixels = row_of(features, row), row_of(obs, row)
        for start in range(0, len(values), _CHANNELS):
            _add_channels(values, start, bias, 0, 1, False)
        for index in range(_find_set(set_pixels, pixels)):
            places = row_of(reach, set_pixels[index])
            pixel = pixels[set_pixels[index]]
            for place in range(places[0]):
                _add_channels(values, places[2 * place + 1], taps, places[2 * place + 2], pixel, True)


@step_kernel
def _convolve_backward(
    delta: Array, obs: Array, rows: int, reach: Array, set_pixels: Array, taps_gradient: Array, bias_gradient: Array
) -> None:
    for row in range(rows):
        slopes, pixels = row_of(delta, row), row_of(obs, row)
        for start in range(0, len(slopes), _CHANNELS):
            _add_channels(bias_gradient, 0, slopes, start, 1, True)
        for index in range(_find_set(set_pixels, pixels)):
            places = row_of(reach, set_pixels[index])
            pixel = pixels[set_pixels[index]]
            for place in range(places[0]):
                _add_channels(taps_gradient, places[2 * place + 2], slopes, places[2 * place + 1], pixel, True)


@inlined
def _find_set(set_pixels: Array, pixels: Array) -> int:
    """Lists the pixels that are not 0 and counts them, with no branch to mispredict."""
    count = 0
    for index in range(len(pixels)):
        set_pixels[np.uint64(count)] = index
        count += pixels[index] != 0
    return count
