"""Finds the patches of a batch's images that equal a background's, so that each is convolved once.

Each pass takes the median of three of its images for the background. A layer's first rows are that background's
patches, one for each place. An image gets a row of its own only where its patch differs from the background's. That
changes no value, whatever the images are.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlrun.kernels.compiled import copy_into, row_of, span, step_kernel
from rlrun.kernels.program import variable
from rlrun.learners.fused.passes import Pass
from rlrun.records import Array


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


def compare_with_background(run: Pass, encoder: Any, stacks: list[Array]) -> tuple[Array, Array]:
    """Gives the background and the images, a row each, and flags for the squares of one stride in which they differ."""
    program, stride = run.program, encoder.strides[0]
    _, stack, count = stacks[0].shape
    frames = np.zeros((1 + run.capacity, stack, count), stacks[0].dtype)
    for copy, stored in zip(np.split(frames[1:], len(stacks)), stacks, strict=True):
        for place in range(stack):
            program.add(_copy_rows, copy[:, place].view(np.uint8), stored[:, place].view(np.uint8))
    pixels = frames.reshape(len(frames), -1)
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


def number_patches(run: Pass, differs: Array, grid: Grid, height: int, width: int) -> Layer:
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
    run.program.add(_mark_windows, near, differs, window_cells(grid), cells, run.rows)
    counts: Any = (own.rows, own.learned_rows)
    marks = (near.reshape(-1, cells), layer.differs.reshape(-1, places))
    run.program.add(
        _number, *(count[None] for count in counts), row_at, owners, *marks, corners, run.rows, run.learned_rows
    )
    return layer


def window_cells(grid: Grid) -> Array:
    down, across = np.indices((grid.window, grid.window)).reshape(2, -1)
    return np.asarray(down * grid.width + across, np.uint32)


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
