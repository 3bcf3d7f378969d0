"""The one standardization: of a torso's inputs, and of the global state that QMIX takes."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.records import Array

_VALUES_AT_ONCE = 1 << 20
# For a running fit: how far from 0 the values that it has seen may lie, and where those that it has not are cut off.
LARGEST_SEEN, LARGEST_UNSEEN = 5.0, 10.0


class Standardizer(nn.Module):
    """Computes `(values - shift) * scale`, which changes nothing until it is fitted.

    A constant column stays as it is. With `ignores_constants` it becomes 0: that is for a data set, where no later
    experience can teach what a change in it means.
    """

    shift: Tensor
    scale: Tensor
    limit = math.inf

    def __init__(self, width: int, ignores_constants: bool = False) -> None:
        super().__init__()
        self._ignores_constants = ignores_constants
        self.register_buffer("shift", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.shift) * self.scale

    def fit(self, values: Array, rows: Array, is_measure: Any = True, repeats: int = 1) -> None:
        """Gives each column of `values[rows]` mean 0 and deviation 1, unless it holds only 0 and 1 or is no measure.

        The result is repeated for each frame of a stack. Rows are read in pieces, since a data set may fill the memory.
        """
        if not len(rows):
            return
        pieces = np.array_split(rows, 1 + len(rows) * values.shape[1] // _VALUES_AT_ONCE)
        mean = sum(values[piece].sum(axis=0, dtype=np.float64) for piece in pieces) / np.float64(len(rows))
        squares, varies, is_flag = np.zeros_like(mean), np.zeros_like(mean, bool), np.ones_like(mean, bool)
        for piece in map(values.__getitem__, pieces):
            squares += np.square(piece - mean).sum(axis=0)
            varies |= (piece != values[rows[0]]).any(axis=0)
            is_flag &= ((piece == 0) | (piece == 1)).all(axis=0)
        deviation = np.maximum(np.sqrt(squares / len(rows)), 1e-30)
        is_fitted = is_measure & ~is_flag & (self._ignores_constants | (deviation > 1e-8))
        scale = np.where(is_fitted, 1 / deviation, 1) * (varies | (not self._ignores_constants))
        self._set(mean * is_fitted, scale, repeats)

    def _set(self, shift: Array, scale: Array, repeats: int) -> None:
        for buffer, fitted in ((self.shift, shift), (self.scale, scale)):
            buffer[: repeats * len(fitted)] = torch.from_numpy(np.tile(fitted, repeats))


class RunningStandardizer(Standardizer):
    """Each fit adds to the statistics of the earlier ones, and no result depends on a column's unit or offset.

    A column counts as 0 until it has varied. A rare event would lie hundreds of deviations out, so the deviation is
    raised until everything seen lies within `LARGEST_SEEN`.
    """

    statistics: Tensor
    limit = LARGEST_UNSEEN

    def __init__(self, width: int) -> None:
        super().__init__(width)
        # The rows are each column's count, mean, sum of squared deviations, lowest and highest value.
        self.register_buffer("statistics", torch.zeros((5, width), dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values).clamp(-self.limit, self.limit)

    def fit(self, values: Array, rows: Array, is_measure: Any = True, repeats: int = 1) -> None:
        if not len(rows):
            return
        statistics = self.statistics[:, : values.shape[1]]
        count, mean, squares, low, high = statistics.cpu().numpy()
        for piece in np.array_split(rows, 1 + len(rows) * values.shape[1] // _VALUES_AT_ONCE):
            new = values[piece].T.astype(np.float64, order="C")
            low, high = (np.where(count > 0, old, new[:, 0]) for old in (low, high))
            low, high = np.minimum(low, new.min(axis=1)), np.maximum(high, new.max(axis=1))
            # Chan et al. (1979) join the moments of two samples.
            gap, weight = new.mean(axis=1) - mean, len(piece) / (count + len(piece))
            squares = squares + len(piece) * new.var(axis=1) + gap**2 * count * weight
            count, mean = count + len(piece), mean + gap * weight
        statistics.copy_(torch.from_numpy(np.stack((count, mean, squares, low, high))))
        deviation = np.maximum(np.sqrt(squares / count), np.maximum(high - mean, mean - low) / LARGEST_SEEN)
        scale = (high > low) / np.maximum(deviation, 1e-30)
        self._set(mean * is_measure, np.where(is_measure, scale, 1), repeats)
