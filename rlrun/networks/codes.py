"""Category codes as the first layer's inputs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.records import Array
from rlrun.spaces.inputs import InputLayout
from rlrun.spaces.observations import ObservationSpec

LARGEST_REST = 16.0


class OneHotCodes(nn.Module):
    """Sets each column of codes to 0, and appends an input of 0 or 1 for each of its codes but the first.

    The layer's bias stands for the first code, which is the commonest in most grids and so costs nothing. Any other
    value counts as the nearest code. Where the codes are a guess, its column then holds the rest: the signed root of
    its distance from that code, up to `LARGEST_REST`. So no value that the space allows is taken for another.
    """

    column: Tensor
    above: Tensor
    up_to: Tensor
    is_number: Tensor
    is_guess: Tensor
    first: Tensor
    last: Tensor

    def __init__(self, observation: ObservationSpec, layout: InputLayout) -> None:
        super().__init__()
        parts = observation.vector_parts

        def of_columns(each_part: list[Any]) -> Array:
            """Joins the parts' entries for each column, over the stack, with zeros for the flags."""
            joined = np.concatenate(
                [np.broadcast_to(own, part.width) for own, part in zip(each_part, parts, strict=True)]
            )
            return np.pad(np.tile(joined, layout.stack), (0, layout.flag_width))

        self.firsts = of_columns([part.first_codes if part.codes else 0 for part in parts]).astype(np.int64)
        self.sizes = of_columns([part.codes or 0 for part in parts]).astype(np.int64)
        self.guessed = of_columns([part.guesses_codes for part in parts]) & (self.sizes > 0)
        self.has_guesses = bool(self.guessed.any())
        added = np.maximum(self.sizes - 1, 0)
        self.added_inputs = int(added.sum())
        column = np.repeat(np.arange(len(added)), added)
        self.starts = len(added) + np.cumsum(added) - added  # of each column's appended inputs
        rank = 1 + len(added) + np.arange(self.added_inputs) - self.starts[column]
        above = self.firsts[column] + rank - 0.5
        self.register_buffer("column", torch.from_numpy(column), persistent=False)
        buffers = {
            "above": above,
            "up_to": np.where(rank == added[column], np.inf, above + 1),
            "is_number": self.sizes == 0,
            "is_guess": self.guessed,
            "first": self.firsts,
            "last": self.firsts + added,
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    def forward(self, stored: Tensor, standardized: Tensor) -> Tensor:
        """From two `[rows, columns]` to `[rows, columns + added_inputs]`."""
        codes = stored.index_select(1, self.column)
        numbers = standardized * self.is_number
        if self.has_guesses:
            rest = stored - (stored - 0.5).ceil().clamp(self.first, self.last)
            numbers = numbers + self.is_guess * rest.sign() * rest.abs().sqrt().clamp(max=LARGEST_REST)
        return torch.cat((numbers, ((codes > self.above) & (codes <= self.up_to)).float()), dim=1)
