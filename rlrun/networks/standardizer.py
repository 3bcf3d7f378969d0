"""The one standardization: of a torso's inputs, and of the global state that QMIX takes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.records import Array

_VALUES_AT_ONCE = 1 << 20


class Standardizer(nn.Module):
    """Computes `(values - shift) * scale`, which changes nothing until it is fitted.

    A constant column stays as it is. With `ignores_constants` it becomes 0: that is for a data set, where no later
    experience can teach what a change in it means.
    """

    shift: Tensor
    scale: Tensor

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
        for buffer, fitted in ((self.shift, mean * is_fitted), (self.scale, scale)):
            buffer[: repeats * len(fitted)] = torch.from_numpy(np.tile(fitted, repeats))
