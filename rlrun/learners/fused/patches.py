"""Strided convolutions as products of patches and filters, the twin of `ImageEncoder`."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.kernels.compiled import copy_into, row_of, step_kernel
from rlrun.learners.fused.activations import relu
from rlrun.learners.fused.equal_patches import Grid, Layer, compare_with_background, number_patches, window_cells
from rlrun.learners.fused.passes import ONE, Activations, Pass, clear
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.vectors import Vectors
from rlrun.records import Array

_QUAD = 4  # values that are read together


def convolve_patches(run: Pass, encoder: Any, stacks: list[Array], features: Activations) -> None:
    """Fills `features` from arrays of images, `[rows, stack, pixels]` each, which take the pass's rows in turn."""
    program = run.program
    pixels, changed = compare_with_background(run, encoder, stacks)
    stride = encoder.strides[0]
    cells = (-(-encoder.height // stride), -(-encoder.width // stride))
    below: Layer | None = None
    for weight, bias, stride in zip(encoder.weights, encoder.biases, encoder.strides, strict=True):
        _, size, _, depth = weight.shape
        order = np.arange(size * size * depth)
        if below:
            grid = Grid(below.height, below.width, size, stride)
            layer = number_patches(run, below.differs, grid, *((side - size) // stride + 1 for side in grid[:2]))
            patches = _patches_of_units(layer, below, grid)
        else:
            sides = ((side - size) // stride + 1 for side in (encoder.height, encoder.width))
            layer = number_patches(run, changed, Grid(*cells, -(-size // stride), 1), *sides)
            patches, order = _patches_of_pixels(layer, encoder, pixels, cells, size)
        gain = encoder.gain.numpy() if below is None else np.ones(1, np.float32)
        layer.units = relu(layer.run, _filter(layer.run, weight, bias, order, gain, patches))
        below = layer
    assert below
    rows, units = below.row_at[1:], below.units
    for own in run.row_parts(features):
        program.add(_spread, features.values, units.values, rows, *own)
    run.on_backward(_collect, units.delta, features.delta, rows, run.learned_rows)
    run.on_backward(clear, units.delta.ravel(), below.run.learned_rows, units.width)


def _empty_patches(layer: Layer, width: int, is_input: bool) -> Activations:
    """The 1 after a patch is written with it, so that rows which are never used take no memory."""
    stride = (width + 8) // 8 * 8
    delta = floats(0 if is_input else layer.run.capacity, stride)
    return Activations(floats(layer.run.capacity, stride), delta, width, is_input)


def _patches_of_pixels(
    layer: Layer, encoder: Any, pixels: Array, cells: tuple[int, int], size: int
) -> tuple[Activations, Array]:
    """A patch has its pixels in their stored order. The second result gives each one's column in the weight."""
    height, width, depth, stride = encoder.height, encoder.width, encoder.depth, encoder.strides[0]
    count = height * width * depth
    stack = pixels.shape[1] // count
    if encoder.channels_first:
        frame, channel, down, across = np.indices((stack, depth, size, size)).reshape(4, -1)
        in_frame, run_length, step = (channel * height + down) * width + across, size, 1
    else:
        frame, down, across, channel = np.indices((stack, size, size, depth)).reshape(4, -1)
        in_frame, run_length, step = (down * width + across) * depth + channel, size * depth, depth
    y, x = np.indices(cells).reshape(2, -1)
    corners = ((y * width + x) * stride * step).astype(np.uint32)
    together = 1 if run_length % _QUAD else _QUAD
    offsets = np.column_stack((frame * count + in_frame, in_frame))[::together].astype(np.uint32)
    patches = _empty_patches(layer, len(frame), is_input=True)
    sources = (pixels, encoder.background.numpy(), layer.owners, corners, offsets)
    for own in layer.run.row_parts(patches):
        layer.run.program.add(_gather_pixels, patches.with_ones, *sources, *own)
    return patches, ((down * size + across) * stack + frame) * depth + channel


def _patches_of_units(layer: Layer, below: Layer, grid: Grid) -> Activations:
    run, units = layer.run, below.units
    patches = _empty_patches(layer, grid.window**2 * units.width, is_input=False)
    patches.has_zeros = True
    places = (below.row_at, layer.owners, window_cells(grid))
    for own in run.row_parts(patches):
        run.program.add(_gather_units, patches.with_ones, units.values, *places, *own)
    run.on_backward(_gather_units_backward, patches.delta, units.delta, *places, run.learned_rows)
    run.on_backward(clear, units.delta.ravel(), below.run.learned_rows, units.width)
    return patches


def _filter(run: Pass, weight: Any, bias: Any, order: Array, gain: Array, patches: Activations) -> Activations:
    """Multiplies patches by the filters. `order` gives each of a patch's values its column in the weight."""
    program, channels = run.program, len(bias)
    (filters, gradient), (biases, bias_gradient) = run.weights.views(weight), run.weights.views(bias)
    taps = floats(len(order) + 1, channels)
    units = Activations.output(run.capacity, channels)
    program.add(_to_taps, taps, filters.reshape(channels, -1), biases, order, gain)
    rows: Any = {"rows": run.rows, "learned_rows": run.learned_rows}
    program.matmul(units.values, patches.with_ones, taps, **rows, has_zeros=patches.has_zeros)

    def backward() -> None:
        # In this order of the factors, each patch is read once.
        sums = floats(channels, len(taps))
        program.matmul(sums, units.delta.T, patches.with_ones, inner=run.learned_rows, has_zeros=True)
        program.add(_from_sums, sums, gradient.reshape(channels, -1), bias_gradient, order, gain)
        if not patches.is_input:
            program.matmul(patches.delta, units.delta, taps[:-1].T, rows=run.learned_rows, has_zeros=True)

    run.tape.append(backward)
    return units


def _address(context: Any, builder: Any, signature: Any, arguments: Any, position: int) -> Any:
    """Gives the address of an array's entry. The array is the argument at `position`, and the index follows it."""
    data = context.make_array(signature.args[position])(context, builder, arguments[position]).data
    return builder.ptrtoint(builder.gep(data, [arguments[position + 1]]), cgutils.intp_t)


def _subtract_quad(context: Any, target: Any, to: Any, pixels: Any, at: Any, background: Any, place: Any) -> Any:
    """Writes four pixels less their background. LLVM does not vectorize a loop that is so short."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ops = Vectors(builder, _QUAD)
        to, source, base = (_address(context, builder, signature, arguments, position) for position in (0, 2, 4))
        if pixels.dtype == numba.uint8:
            quad = builder.inttoptr(source, ir.VectorType(ir.IntType(8), _QUAD).as_pointer())
            values = builder.uitofp(builder.load(quad, align=1), ops.floats)
        else:
            values = ops.load(source)
        ops.store(builder.fsub(values, ops.load(base)), to)
        return context.get_dummy_value()

    return numba.void(target, numba.intp, pixels, numba.intp, background, numba.intp), generate


def _move_block(context: Any, target: Any, to: Any, source: Any, at: Any, adds: Any) -> Any:
    """Copies or adds 16 floats. Every layer's channels are a multiple of that."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ops = Vectors(builder, 16)
        to, at = (_address(context, builder, signature, arguments, position) for position in (0, 2))
        ops.store(builder.select(arguments[4], builder.fadd(ops.load(to), values := ops.load(at)), values), to)
        return context.get_dummy_value()

    return numba.void(target, numba.intp, source, numba.intp, numba.boolean), generate


_write_quad: Any = intrinsic(_subtract_quad)
_move_16: Any = intrinsic(_move_block)


@step_kernel
def _gather_pixels(
    patches: Array,
    pixels: Array,
    background: Array,
    owners: Array,
    corners: Array,
    offsets: Array,
    first: int,
    end: int,
) -> None:
    """A row of `offsets` has a pixel's distance from the patch's corner in the stack, and in one frame."""
    width = patches.shape[1] - 1
    for row in range(first, end):
        patch, owner = row_of(patches, row), row_of(owners, row)
        image, corner = row_of(pixels, owner[0]), corners[owner[1]]
        if len(offsets) < width:
            for index in range(len(offsets)):
                own = row_of(offsets, index)
                _write_quad(patch, _QUAD * index, image, corner + own[0], background, corner + own[1])
        else:
            for index in range(width):
                own = row_of(offsets, index)
                patch[index] = np.float32(image[corner + own[0]]) - background[corner + own[1]]
        patch[width] = ONE


@step_kernel
def _gather_units(
    patches: Array, units: Array, row_at: Array, owners: Array, window: Array, first: int, end: int
) -> None:
    channels = units.shape[1]
    for row in range(first, end):
        patch, owner = row_of(patches, row), row_of(owners, row)
        rows = row_of(row_at, owner[0])
        for tap in range(len(window)):
            source = row_of(units, rows[owner[1] + window[tap]])
            for channel in range(0, channels, 16):
                _move_16(patch, tap * channels + channel, source, channel, False)
        patch[len(patch) - 1] = ONE


@step_kernel
def _gather_units_backward(
    patches: Array, units: Array, row_at: Array, owners: Array, window: Array, count: int
) -> None:
    channels = units.shape[1]
    for row in range(count):
        patch, owner = row_of(patches, row), row_of(owners, row)
        rows = row_of(row_at, owner[0])
        for tap in range(len(window)):
            total = row_of(units, rows[owner[1] + window[tap]])
            for channel in range(0, channels, 16):
                _move_16(total, channel, patch, tap * channels + channel, True)


@step_kernel
def _spread(features: Array, units: Array, row_at: Array, first: int, end: int) -> None:
    channels = units.shape[1]
    for image in range(first, end):
        values, rows = row_of(features, image), row_of(row_at, image)
        for place in range(len(rows)):
            for channel in range(0, channels, 16):
                _move_16(values, place * channels + channel, row_of(units, rows[place]), channel, False)


@step_kernel
def _collect(units: Array, features: Array, row_at: Array, images: int) -> None:
    channels = units.shape[1]
    for image in range(images):
        slopes, rows = row_of(features, image), row_of(row_at, image)
        for place in range(len(rows)):
            for channel in range(0, channels, 16):
                _move_16(row_of(units, rows[place]), channel, slopes, place * channels + channel, True)


@step_kernel
def _to_taps(taps: Array, weight: Array, bias: Array, order: Array, gain: Array) -> None:
    for tap in range(len(order)):
        values = row_of(taps, tap)
        for channel in range(len(values)):
            values[channel] = row_of(weight, channel)[np.uint64(order[tap])] * gain[0]
    copy_into(row_of(taps, len(order)), bias)


@step_kernel
def _from_sums(sums: Array, weight: Array, bias: Array, order: Array, gain: Array) -> None:
    for channel in range(len(sums)):
        values, own = row_of(sums, channel), row_of(weight, channel)
        for tap in range(len(order)):
            own[np.uint64(order[tap])] = values[tap] * gain[0]
        bias[channel] = values[len(order)]
