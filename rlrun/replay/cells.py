"""Fits the hash by which `algorithm.novelty` counts visits to a sample of the stored steps."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlrun.records import Array
from rlrun.replay.visits import BYTE, FLOAT, INDEX, Cells
from rlrun.spaces.images import sides_of
from rlrun.spaces.observations import ObservationSpec, Part

MOST_AXES = 6  # More measures are projected onto this many axes.
CELLS_A_DEVIATION = 10  # in a cube whose sides are one standard deviation long
SCREEN_BLOCKS = 12  # along each side
SCREEN_LEVELS = 8
_FEW_VALUES = 16
_LEAST_CHANGES = 30  # that tell whether an entry is noise
_NOISE_BELOW = 0.2  # a correlation


class Group(NamedTuple):
    """Entries that are summed before they are rounded. The fields are those of `Cells`."""

    offsets: Array
    kinds: Array
    scales: Array
    shift: float = 0.5


def fit_cells(cells: Cells, observation: ObservationSpec, channels: str, rows: Array, next_rows: Array) -> bool:
    """Takes stored observations and those that follow them. Says whether the cells have changed."""
    groups = list(_groups(observation, channels, rows, next_rows))
    before = [field.copy() for field in cells]
    cells.ends[:] = False
    end = 0
    for group in groups:
        own = slice(end, end := end + len(group.offsets))
        cells.offsets[own], cells.kinds[own], cells.scales[own], cells.shifts[own] = group
        cells.ends[end - 1] = True
    cells.used[0] = end
    return not all(map(np.array_equal, before, cells))


def _groups(observation: ObservationSpec, channels: str, rows: Array, next_rows: Array) -> Iterator[Group]:
    """Whole numbers count as they are, measures by their deviation, and pictures by coarse blocks."""
    if observation.kind == "index":
        yield Group(np.zeros(1), np.full(1, INDEX), np.ones(1))
        return
    measures = []
    for part, span in observation.spans():
        offsets = span.start * observation.dtype.itemsize + np.arange(part.width) * part.stored_as.itemsize
        kinds = np.full(part.width, BYTE if part.stored_as == np.uint8 else FLOAT)
        now, then = (np.ascontiguousarray(each[:, span]).view(part.stored_as) for each in (rows, next_rows))
        if part.is_frame and (part.is_screen or np.ptp(now.astype(np.float32)) > _FEW_VALUES):
            yield from _blocks(part, channels, offsets, kinds, now)
            continue
        now, then = now.astype(np.float64), then.astype(np.float64)
        is_whole = (then == np.round(then)).all(axis=0)
        is_kept = ~_is_noise(part, now, then)
        for entry in np.flatnonzero(is_kept & is_whole):
            yield Group(offsets[entry, None], kinds[entry, None], np.ones(1))
        is_measure = is_kept & ~is_whole
        measures.append((offsets[is_measure], kinds[is_measure], then[:, is_measure].T))
    if measures:
        yield from _axes(*map(np.concatenate, zip(*measures, strict=True)))


def _axes(offsets: Array, kinds: Array, values: Array) -> Iterator[Group]:
    """`values` is `[measures, rows]`."""
    axes = min(len(values), MOST_AXES)
    scales = np.random.default_rng(0).choice((-1, 1), len(values)) / np.maximum(values.std(axis=1), 1e-30)
    scales *= np.ptp(values, axis=1) > 0
    for axis in range(axes):
        own = slice(axis, None, axes)
        sums = scales[own] @ values[own]
        factor = min(CELLS_A_DEVIATION ** (1 / axes), _FEW_VALUES) / (sums.std() or 1)
        yield Group(offsets[own], kinds[own], scales[own] * factor, 0.5 - float(sums.mean()) * factor)


def _blocks(part: Part, channels: str, offsets: Array, kinds: Array, pixels: Array) -> Iterator[Group]:
    """Each block of each channel has its mean's distance from the usual one, in steps of a share of the range."""
    is_first = part.has_channels_first(channels)
    height, width, depth = sides_of(part.shape, is_first)
    axes = np.indices((depth, height, width) if is_first else (height, width, depth)).reshape(3, -1)
    channel, y, x = axes if is_first else axes[[2, 0, 1]]
    block = (y * SCREEN_BLOCKS // height * SCREEN_BLOCKS + x * SCREEN_BLOCKS // width) * depth + channel
    members = [np.flatnonzero(block == number) for number in np.unique(block)]
    means = np.stack([pixels[:, own].mean(axis=1) for own in members])
    usual = np.median(means, axis=1)
    level = 2 * float(np.abs(means - usual[:, None]).max()) / SCREEN_LEVELS or 1 / part.scale / _FEW_VALUES
    for own, middle in zip(members, usual, strict=True):
        yield Group(offsets[own], kinds[own], np.full(len(own), 1 / len(own) / level), 0.5 - middle / level)


def _is_noise(part: Part, now: Array, then: Array) -> Array:
    """Marks the entries that are drawn anew at each step, so that a value says nothing about the next."""
    if part.sizes:
        ends = np.cumsum(part.sizes)[:-1]
        now, then = (
            np.column_stack([one.argmax(axis=1) for one in np.split(rows, ends, axis=1)]) for rows in (now, then)
        )
        return np.repeat(list(map(_is_redrawn, now.T, then.T)), part.sizes)
    return np.array(list(map(_is_redrawn, now.T, then.T)), bool)


def _is_redrawn(now: Array, then: Array) -> bool:
    """An entry with many values is judged away from its usual one, since it may be noise in only some states.

    One with few values is judged over all steps. If it mostly has one value, it is a flag for a state, and no noise.
    Nor is a label without an order, if few of the possible pairs of its values ever follow each other.
    """
    if np.count_nonzero(now != then) < _LEAST_CHANGES:
        return False
    values, counts = np.unique(then, return_counts=True)
    if len(values) > _FEW_VALUES:
        usual = values[counts.argmax()]
        now, then = (own[(now != then) & (now != usual) & (then != usual)] for own in (now, then))
    elif counts.max() > 0.8 * len(then):
        return False
    if len(now) < _LEAST_CHANGES or 2 * len(np.unique(now + 1j * then)) < min(len(now), len(values) ** 2):
        return False
    now, then = now - now.mean(), then - then.mean()
    return bool(abs(now @ then) < _NOISE_BELOW * math.sqrt((now @ now) * (then @ then)))
