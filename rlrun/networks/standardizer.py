"""The one standardization: of a torso's inputs, and of the global state that QMIX takes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.networks.outliers import evenly_sampled, fences
from rlrun.records import Array

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_VALUES_AT_ONCE = 1 << 20
LARGEST_SEEN = 5.0  # A running fit scales the values that it has seen to within this of 0.
_FEW_VALUES = 1000
_RARE_FROM = 10  # deviations; under 1% of all values can lie that far out
_NARROW = 0.1  # a standardized input with a smaller range is hard to learn from
_DATA_SET_LIMITS = (10.0, 20.0)
_WARM_UP_LIMITS = (50.0, 60.0)  # Random play sees little: CartPole's track ends 30 of its deviations out.


class Readings(NamedTuple):
    """What a standardizer is fitted to: `values[rows]`, which is `[rows, columns]`."""

    values: Array
    rows: Array
    all_rows: Array
    """A sample of all stored rows, from which the fences for outliers are found."""
    is_measure: Any = True
    """Marks the columns to standardize."""
    repeats: int = 1
    """The result is repeated for each frame of a stack."""

    def pieces(self) -> Iterator[Array]:
        """Yields `[columns, some rows]` in float64. A data set may fill the memory, so it is never copied whole."""
        for rows in np.array_split(self.rows, 1 + len(self.rows) * self.values.shape[1] // _VALUES_AT_ONCE):
            if len(rows):
                yield self.values[rows].T.astype(np.float64, order="C")


class Standardizer(nn.Module):
    """Computes `(values - shift) * scale`, and leaves outliers out of the fit.

    `limits` has two sizes. Beyond the first a result grows by the logarithm, and at the second it is cut off.

    A constant column stays as it is. With `ignores_constants` it becomes 0: that is for a data set, where no later
    experience can teach what a change in it means.
    """

    shift: Tensor
    scale: Tensor
    limits: Tensor

    def __init__(self, width: int, limits: tuple[float, float], ignores_constants: bool = False) -> None:
        super().__init__()
        self._ignores_constants = ignores_constants
        self.register_buffer("shift", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("limits", torch.tensor(limits))

    def forward(self, values: Tensor) -> Tensor:
        scaled = (values - self.shift) * self.scale
        # Most batches need no more. A CUDA graph or an exported model cannot branch on that.
        can_branch = scaled.device.type == "cpu" and not torch.compiler.is_exporting()
        if can_branch and np.abs(scaled.detach().numpy()).max(initial=0) <= self.limits.tolist()[0]:
            return scaled
        scaled = scaled.clamp(-LARGEST_FLOAT32, LARGEST_FLOAT32)
        linear = scaled.clamp(-self.limits[0], self.limits[0])
        return (linear + scaled.sign() * (scaled - linear).abs().log1p()).clamp(-self.limits[1], self.limits[1])

    def fit(self, readings: Readings) -> None:
        """Gives each column mean 0 and deviation 1, unless it holds only 0 and 1 or is no measure."""
        self._refit(readings, np.ones(readings.values.shape[1], bool))

    def adapt(self, readings: Readings) -> None:
        """Refits the columns whose unit or offset has changed since the weights were trained."""
        if len(readings.rows) < 2:
            return
        sample = readings.values[evenly_sampled(readings.rows)].astype(np.float64)
        shift, scale = self._fitted(sample.shape[1])
        is_changed = self._lie_far_out(np.abs(sample - shift) * scale, shift, scale)
        # A narrow column has changed only if both halves span its range. Otherwise it may be drifting.
        whole, *halves = (np.ptp(part, axis=0) for part in (sample, *np.array_split(sample, 2)))
        is_changed |= (whole * scale < _NARROW) & (scale > 0) & (2 * np.minimum(*halves) > whole)
        is_new = not shift.any() and (scale == 1).all()  # as in a mixer that the weights lacked
        self._refit(readings, (is_changed | is_new) & readings.is_measure)

    def _lie_far_out(self, sizes: Array, shift: Array, scale: Array) -> Array:
        """Marks the columns far from their fit. The bounds are wide, since that fit saw only the warm-up."""
        was_fitted = (shift != 0) | (scale != 1)
        return np.asarray(was_fitted & ((sizes.min(axis=0) > 10) | (np.median(sizes, axis=0) > 100)))

    def _refit(self, readings: Readings, columns: Array) -> None:
        if not (len(readings.rows) and columns.any()):
            return
        count, mean, squares, low, high = _moments_without_outliers(readings, columns)
        is_flag = np.ones_like(columns)
        for piece in readings.pieces():
            is_flag &= ((piece == 0) | (piece == 1) | (piece < low[:, None]) | (piece > high[:, None])).all(axis=1)
        deviation = np.maximum(np.sqrt(squares / count), 1e-30)
        is_fitted = readings.is_measure & ~is_flag & (self._ignores_constants | (deviation > 1e-8))
        scale = np.where(is_fitted, 1 / deviation, 1) * ((high > low) | (not self._ignores_constants))
        self._set(np.where(columns, (mean * is_fitted, scale), self._fitted(len(columns))), readings.repeats)

    def _fitted(self, width: int) -> Array:
        return np.stack([buffer[:width].cpu().numpy() for buffer in (self.shift, self.scale)])

    def _set(self, shift_and_scale: Array, repeats: int) -> None:
        for buffer, fitted in zip((self.shift, self.scale), shift_and_scale, strict=True):
            buffer[: repeats * len(fitted)] = torch.from_numpy(np.tile(fitted, repeats))


class RunningStandardizer(Standardizer):
    """Each fit adds to the statistics of the earlier ones, and no result depends on a column's unit or offset.

    A column counts as 0 until it has varied. A rare event would lie hundreds of deviations out, so the deviation is
    raised until all values but the outliers lie within `LARGEST_SEEN`.
    """

    statistics: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width, (LARGEST_SEEN, 15.0))
        # The rows are each column's count, mean, sum of squared deviations, lowest and highest value.
        self.register_buffer("statistics", torch.zeros((5, width), dtype=torch.float64))

    def fit(self, readings: Readings) -> None:
        if not len(readings.rows):
            return
        statistics = self._statistics(readings.values.shape[1])
        count, _, _, low, high = statistics
        is_unsure = _may_hold_outliers(statistics, readings)
        needs_fences = np.zeros(len(count), bool)
        for piece in readings.pieces():
            needs_fences |= (piece.min(axis=1) < low) | (piece.max(axis=1) > high)
            unsure = piece[is_unsure]
            is_between = (unsure > low[is_unsure, None]) & (unsure < high[is_unsure, None])
            needs_fences[is_unsure] |= is_between.any(axis=1)
        least, greatest = _fences_of(readings, needs_fences & readings.is_measure)
        is_spoiled = is_unsure & (count > 0) & ((low < least) | (high > greatest))
        # The fences never exclude values that an earlier fit accepted.
        least = np.where(count > 0, np.minimum(least, low), least)
        greatest = np.where(count > 0, np.maximum(greatest, high), greatest)
        self._keep(_joined(statistics, readings, least, greatest), readings)
        if is_spoiled.any():
            self._refit(readings._replace(rows=np.union1d(readings.all_rows, readings.rows)), is_spoiled)

    def _lie_far_out(self, sizes: Array, shift: Array, scale: Array) -> Array:
        return np.asarray(np.median(sizes, axis=0) > LARGEST_SEEN)

    def _refit(self, readings: Readings, columns: Array) -> None:
        if len(readings.rows) and columns.any():
            anew = _moments_without_outliers(readings, columns)
            self._keep(np.where(columns, anew, self._statistics(len(columns))), readings)

    def _statistics(self, width: int) -> Array:
        return self.statistics[:, :width].cpu().numpy()

    def _keep(self, statistics: Array, readings: Readings) -> None:
        count, mean, squares, low, high = statistics
        self.statistics[:, : len(count)] = torch.from_numpy(statistics)
        deviation = np.maximum(np.sqrt(squares / count), np.maximum(high - mean, mean - low) / LARGEST_SEEN)
        scale = np.where(readings.is_measure, (high > low) / np.maximum(deviation, 1e-30), 1)
        self._set(np.stack((mean * readings.is_measure, scale)), readings.repeats)


def standardizer_for(setting: bool | str | None, width: int, ignores_constants: bool = False) -> Standardizer:
    """`setting` is `network.standardize`. Without it, the standardizer changes nothing."""
    if setting == "auto":
        return RunningStandardizer(width)
    if not setting:
        return Standardizer(width, (LARGEST_FLOAT32, LARGEST_FLOAT32), ignores_constants)
    return Standardizer(width, _DATA_SET_LIMITS if ignores_constants else _WARM_UP_LIMITS, ignores_constants)


def _may_hold_outliers(statistics: Array, readings: Readings) -> Array:
    """Marks the columns that have had too few different values to tell an outlier by.

    One that varies at most steps keeps its extremes, however rare they become. A refit would undo a trained policy.
    """
    count, mean, squares, low, high = statistics
    variance = squares / np.maximum(count, 1)
    has_two_values = variance >= 0.999999 * (mean - low) * (high - mean)  # the bound of Bhatia and Davis (2000)
    seldom_varies = np.maximum(high - mean, mean - low) > _RARE_FROM * np.sqrt(variance)
    for column in np.flatnonzero(seldom_varies) if len(readings.all_rows) else ():
        sample = readings.values[evenly_sampled(readings.all_rows, _FEW_VALUES), column]
        seldom_varies[column] = 2 * np.count_nonzero(sample == np.median(sample)) > len(sample)
    return np.asarray((count < _FEW_VALUES) | has_two_values | seldom_varies)


def _fences_of(readings: Readings, columns: Array) -> Array:
    """Gives `[2, columns]`, which is infinite for a column that is not marked."""
    result = np.full((len(columns), 2), (-np.inf, np.inf))
    if columns.any():
        rows = np.union1d(readings.all_rows, evenly_sampled(readings.rows))
        for column in np.flatnonzero(columns):
            result[column] = fences(readings.values[rows, column])
    return result.T


def _moments_without_outliers(readings: Readings, columns: Array) -> Array:
    return _joined(np.zeros((5, len(columns))), readings, *_fences_of(readings, columns & readings.is_measure))


def _joined(statistics: Array, readings: Readings, least: Array, greatest: Array) -> Array:
    """Adds the readings from `least` to `greatest`. Chan et al. (1979) join the moments of two samples."""
    count, mean, squares, low, high = statistics
    low, high = np.where(count > 0, low, np.inf), np.where(count > 0, high, -np.inf)
    for piece in readings.pieces():
        counts = (piece >= least[:, None]) & (piece <= greatest[:, None])
        low = np.minimum(low, piece.min(axis=1, where=counts, initial=np.inf))
        high = np.maximum(high, piece.max(axis=1, where=counts, initial=-np.inf))
        added = counts.sum(axis=1)
        own_mean = (piece * counts).sum(axis=1) / np.maximum(added, 1)
        gap = own_mean - mean
        weight = added / np.maximum(count + added, 1)
        squares = squares + np.square((piece - own_mean[:, None]) * counts).sum(axis=1) + gap**2 * count * weight
        mean = mean + gap * weight
        count = count + added
    return np.stack((count, mean, squares, low, high))
