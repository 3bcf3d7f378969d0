"""Category codes as the first layer's inputs."""

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.records import Array
from rlrun.spaces.inputs import InputLayout
from rlrun.spaces.observations import ObservationSpec

LARGEST_REST = 16.0


def code_ranges(observation: ObservationSpec) -> Array:
    """Gives `[2, columns]`: the first code and the number of codes in each column of the vector parts, or 0 and 0."""
    parts = observation.vector_parts
    each = [np.array([part.first_codes, part.codes]) if part.codes else np.zeros((2, part.width)) for part in parts]
    return np.concatenate(each, axis=1).astype(np.int64)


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
        ranges = np.pad(np.tile(code_ranges(observation), layout.stack), ((0, 0), (0, layout.flag_width)))
        self.firsts, self.sizes = ranges
        added = np.maximum(self.sizes - 1, 0)
        self.added_inputs, column = int(added.sum()), np.repeat(np.arange(len(added)), added)
        self.starts = len(added) + np.cumsum(added) - added  # of each column's appended inputs
        rank = 1 + len(added) + np.arange(self.added_inputs) - self.starts[column]
        above = (self.firsts[column] + rank - 0.5).astype(np.float32)
        up_to = np.where(rank == added[column], np.inf, above + 1).astype(np.float32)
        buffers = {"column": column, "above": above, "up_to": up_to, "is_number": (self.sizes == 0).astype(np.float32)}
        parts = observation.vector_parts
        guessed = np.tile(
            np.repeat([part.guesses_codes for part in parts], [part.width for part in parts]), layout.stack
        )
        self.guessed = np.pad(guessed, (0, layout.flag_width)) & (self.sizes > 0)
        self.has_guesses = bool(self.guessed.any())
        rest = {"is_guess": self.guessed, "first": self.firsts, "last": self.firsts + added}
        buffers |= {name: values.astype(np.float32) for name, values in rest.items()}
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def forward(self, stored: Tensor, standardized: Tensor) -> Tensor:
        """From two `[rows, columns]` to `[rows, columns + added_inputs]`."""
        codes = stored.index_select(1, self.column)
        numbers = standardized * self.is_number
        if self.has_guesses:
            rest = stored - (stored - 0.5).ceil().clamp(self.first, self.last)
            numbers = numbers + self.is_guess * rest.sign() * rest.abs().sqrt().clamp(max=LARGEST_REST)
        return torch.cat((numbers, ((codes > self.above) & (codes <= self.up_to)).float()), dim=1)
