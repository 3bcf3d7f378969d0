"""Strided convolutions as products of patches, the twin of `ImageEncoder`. Equal patches are computed once.

Each pass takes the median of three of its images for a background. A layer's first rows are that background's
patches, one for each place. An image gets a row of its own only where its patch differs from the background's, and
`row_at` says which row each place of each image has. That changes no value, whatever the images are.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.kernels.compiled import copy_into, row_of, span, step_kernel
from rlrun.kernels.program import variable
from rlrun.learners.fused.activations import relu
from rlrun.learners.fused.passes import ONE, Activations, Pass, clear
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.vectors import Vectors
from rlrun.records import Array

_QUAD = 4  # values that are read together


@dataclass
class Layer:
    """Where each image's places are among the rows of `units`. Image 0 is the background."""

    height: int
    width: int
    row_at: Array
    """`[1 + images, places]`."""
    differs: Array
    """`[1 + images, places]`, flat and with room after it: whether the row is the image's own."""
    owners: Array
    """`[rows, 2]`: each row's image, and the first cell of the layer below that its patch covers."""
    run: Pass
    """Has this layer's counts of rows."""
    units: Any = None


class Grid(NamedTuple):
    """How the windows of a layer lie on the cells below it."""

    height: int
    width: int
    window: int
    stride: int


def convolve_patches(run: Pass, encoder: Any, stacks: list[Array], features: Activations) -> None:
    """Fills `features` from arrays of images, `[rows, stack, pixels]` each, which take the pass's rows in turn."""
    program = run.program
    pixels, changed = _compare_with_background(run, encoder, stacks)
    stride = encoder.strides[0]
    cells = (-(-encoder.height // stride), -(-encoder.width // stride))
    below: Layer | None = None
    for weight, bias, stride in zip(encoder.weights, encoder.biases, encoder.strides, strict=True):
        _, size, _, depth = weight.shape
        order = np.arange(size * size * depth)
        if below:
            grid = Grid(below.height, below.width, size, stride)
            layer = _number_patches(run, below.differs, grid, *((side - size) // stride + 1 for side in grid[:2]))
            patches = _patches_of_units(layer, below, grid)
        else:
            sides = ((side - size) // stride + 1 for side in (encoder.height, encoder.width))
            layer = _number_patches(run, changed, Grid(*cells, -(-size // stride), 1), *sides)
            patches, order = _patches_of_pixels(layer, encoder, pixels, cells, size)
        gain = encoder.gain.numpy() if below is None else np.ones(1, np.float32)
        layer.units = relu(layer.run, _filter(layer.run, weight, bias, order, gain, patches))
        below = layer
    assert below
    rows, units = below.row_at[1:], below.units
    for own in run.row_parts(features):
        program.add(_spread, features.values, units.values, rows, *own)
    features.has_zeros = True
    run.on_backward(_collect, units.delta, features.delta, rows, run.learned_rows)
    run.on_backward(clear, units.delta.ravel(), below.run.learned_rows, units.width)


def _compare_with_background(run: Pass, encoder: Any, stacks: list[Array]) -> tuple[Array, Array]:
    """Gives the background and the images, a row each, and flags for the squares of one stride in which they differ."""
    program, stride = run.program, encoder.strides[0]
    _, stack, count = stacks[0].shape
    pixels = np.zeros((1 + run.capacity, stack, count), stacks[0].dtype)
    for own, stored in zip(np.split(pixels[1:], len(stacks)), stacks, strict=True):
        for place in range(stack):
            program.add(_copy_rows, own[:, place].view(np.uint8), stored[:, place].view(np.uint8))
    pixels = pixels.reshape(len(pixels), -1)
    program.add(_take_median, pixels, run.rows)
    plane = (encoder.height, encoder.width, 1 if encoder.channels_first else encoder.depth)
    y, x, _ = np.indices(plane).reshape(3, -1)
    cell_of = np.pad(y // stride * -(-encoder.width // stride) + x // stride, (0, -len(y) % 8)).astype(np.uint32)
    cells = int(cell_of.max()) + 1
    changed = np.zeros((2 + run.capacity, cells), np.uint8)
    for own in program.row_parts(run.rows, run.learned_rows, pixels.size // 8):
        scratch = np.zeros(len(cell_of), np.uint8)
        program.add(_mark_changes, changed, pixels, cell_of, scratch[: len(y)], scratch.view(np.uint64), *own)
    return pixels, changed.ravel()


def _number_patches(run: Pass, differs: Array, grid: Grid, height: int, width: int) -> Layer:
    """Gives a row to each patch that covers a cell which `differs` marks."""
    places, cells = height * width, grid.height * grid.width
    y, x = np.indices((height, width)).reshape(2, -1)
    corners = ((y * grid.width + x) * grid.stride).astype(np.uint32)
    capacity = (1 + run.capacity) * places
    own = Pass(run.program, run.weights, capacity, variable(), variable(), tape=run.tape)
    row_at = np.tile(np.arange(places, dtype=np.uint32), (1 + run.capacity, 1))
    owners = np.zeros((capacity + 1, 2), np.uint32)
    owners[:places, 1] = corners
    layer = Layer(height, width, row_at, np.zeros(capacity + places, np.uint8), owners, own)
    near = np.zeros((1 + run.capacity) * cells, np.uint8)
    run.program.add(_mark_windows, near, differs, _window_cells(grid), cells, run.rows)
    counts: Any = (own.rows, own.learned_rows)
    marks = (near.reshape(-1, cells), layer.differs.reshape(-1, places))
    run.program.add(
        _number, *(count[None] for count in counts), row_at, owners, *marks, corners, run.rows, run.learned_rows
    )
    return layer


def _window_cells(grid: Grid) -> Array:
    down, across = np.indices((grid.window, grid.window)).reshape(2, -1)
    return np.asarray(down * grid.width + across, np.uint32)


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
    places = (below.row_at, layer.owners, _window_cells(grid))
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
def _copy_rows(target: Array, source: Array) -> None:
    for row in range(len(target)):
        copy_into(row_of(target, row), row_of(source, row))


@step_kernel
def _take_median(pixels: Array, images: int) -> None:
    median, first = row_of(pixels, 0), row_of(pixels, 1)
    middle, last = row_of(pixels, 1 + images // 2), row_of(pixels, images)
    for index in range(len(median)):
        low, high = min(first[index], middle[index]), max(first[index], middle[index])
        median[index] = max(low, min(high, last[index]))


@step_kernel
def _mark_changes(
    changed: Array, pixels: Array, cell_of: Array, flags: Array, words: Array, first: int, end: int
) -> None:
    """`flags` has room for one plane of an image, and `words` is the same memory."""
    for image in range(first + 1, end + 1):
        for index in range(len(flags)):
            flags[index] = 0
        for start in range(0, pixels.shape[1], len(flags)):
            plane, background = (
                span(row_of(pixels, image), start, len(flags)),
                span(row_of(pixels, 0), start, len(flags)),
            )
            for index in range(len(flags)):
                flags[index] |= np.uint8(plane[index] != background[index])
        cells = row_of(changed, image)
        for index in range(len(cells)):
            cells[index] = 0
        for word in range(len(words)):
            if words[word]:
                for byte in range(8):
                    cells[cell_of[np.uint64(8 * word + byte)]] |= np.uint8(words[word] >> np.uint64(8 * byte))


@step_kernel
def _mark_windows(near: Array, differs: Array, window: Array, cells: int, images: int) -> None:
    """Marks each cell at which a window begins that covers a marked one."""
    count = (1 + images) * cells
    for index in range(count):
        near[index] = 0
    for shift in window:
        shifted = span(differs, shift, count)
        for index in range(count):
            near[index] |= shifted[index]


@step_kernel
def _number(
    rows: Array,
    learned_rows: Array,
    row_at: Array,
    owners: Array,
    near: Array,
    differs: Array,
    corners: Array,
    images: int,
    learned_images: int,
) -> None:
    count = len(corners)
    for image in range(1, images + 1):
        own_rows, own_near, own_differs = row_of(row_at, image), row_of(near, image), row_of(differs, image)
        for place in range(len(corners)):
            own_differs[place] = is_own = own_near[corners[place]]
            own_rows[place] = place + is_own * (count - place)
            owner = row_of(owners, count)
            owner[0] = image
            owner[1] = corners[place]
            count += is_own
        if image == learned_images:
            learned_rows[0] = count
    rows[0] = count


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
