"""The values of a continuous dimension's bins, as a smooth curve over them."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.records import Array
from rlrun.spaces.actions import ActionSpec

_MOST_TERMS = 6


def polynomials(bins: int) -> Array:
    """Gives `[terms, bins]`: polynomials of rising degree, orthogonal over the bins.

    Higher degrees are smaller, so Adam moves them more slowly. A curve thus takes its coarse shape first.
    """
    degrees = np.arange(min(bins, _MOST_TERMS))
    columns, triangle = np.linalg.qr(np.linspace(-1, 1, bins)[:, None] ** degrees)
    sizes = np.sign(np.diag(triangle)) * np.sqrt(bins) / np.maximum(degrees, 1)
    return np.asarray((columns * sizes).T, np.float32)


class BinCurves(nn.Module):
    """Turns a layer's outputs into values. For a dimension of a Box, the outputs are the weights of `polynomials`.

    So what is learned about one bin holds for its neighbours too, and many bins learn as fast as few. The outputs of
    other branches, and with `dueling` the state's value after them, stay as they are.
    """

    matrix: Tensor
    """`[terms, values]`, which is block-diagonal."""

    def __init__(self, action: ActionSpec, dueling: bool) -> None:
        super().__init__()
        pairs = zip(action.sizes, action.is_binned, strict=True)
        self.blocks = [polynomials(size) if is_binned else np.eye(size, dtype=np.float32) for size, is_binned in pairs]
        self.blocks += [np.ones((1, 1), np.float32)] * dueling
        ends = np.cumsum([(0, 0), *(block.shape for block in self.blocks)], axis=0)
        matrix = np.zeros(ends[-1], np.float32)
        for block, (start, end) in zip(self.blocks, pairwise(ends), strict=True):
            matrix[start[0] : end[0], start[1] : end[1]] = block
        self.register_buffer("matrix", torch.from_numpy(matrix), persistent=False)
        self.terms = len(matrix)
        self.constant_terms = np.flatnonzero((matrix >= 0).all(axis=1)).tolist()
        """Adding a number to these adds it to all values."""

    def forward(self, outputs: Tensor) -> Tensor:
        """From `[rows, terms, atoms]` to `[rows, values, atoms]`."""
        return (outputs.transpose(1, 2) @ self.matrix).transpose(1, 2)
