"""Reads a set: the same layers for each row, and then pooling, so that the rows' order changes nothing."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.config.schema import NetworkConfig
from rlrun.networks.dense import LAYER_NORM_EPS, Dense
from rlrun.networks.outliers import evenly_sampled
from rlrun.networks.standardizer import Readings, standardizer_for
from rlrun.records import Array
from rlrun.spaces.observations import Part

_SAMPLED_SETS = 512
_WIDTH = 32


class Set(NamedTuple):
    rows: Tensor
    """`[states, room, row_width]`."""
    present: Tensor
    """`[states, room]`, 1 or 0."""

    @classmethod
    def of(cls, stored: Tensor, part: Part) -> "Set":
        """Takes the part's columns of stored observations."""
        room = part.shape[0]
        return cls(stored[:, room:].unflatten(1, (room, part.row_width)), stored[:, :room])

    def trimmed(self) -> "Set":
        """Drops the room that no state uses. A CUDA graph or an exported model cannot do that."""
        if not self.rows.is_cpu or torch.compiler.is_exporting():
            return self
        end = int(np.flatnonzero(self.present.numpy().any(axis=0)).max(initial=0)) + 1
        return Set(self.rows[:, :end], self.present[:, :end])


class SetEncoder(nn.Module):
    """Gives the mean and the maximum of the rows' features, and the logarithm of 1 plus their number.

    That is Deep Sets (Zaheer et al., 2017). The first layer sees the observation's other numbers too, the `context`,
    so a row can be judged by its distance from the agent, say. An empty set gives zeros.
    """

    def __init__(self, config: NetworkConfig, part: Part, context: int, generator: torch.Generator) -> None:
        super().__init__()
        self.width = width = _WIDTH
        self.outputs = 2 * width + 1
        self.standardizer = standardizer_for(config.standardize, part.row_width)
        self.from_row = Dense(part.row_width, width, generator)
        self.from_context = Dense(context, width, generator) if context else None
        self.norm = nn.LayerNorm(width, eps=LAYER_NORM_EPS) if config.layer_norm else nn.Identity()
        self.layer = Dense(width, width, generator, normalized=config.layer_norm)

    def forward(self, given: Set, context: Tensor | None) -> Tensor:
        rows, present = given.trimmed()
        units = self.from_row.forward(self.standardizer.forward(rows.flatten(0, 1)))
        units = units.view(*present.shape, self.width)
        if self.from_context and context is not None:
            units = units + self.from_context.forward(context).unsqueeze(1)
        hidden = self.norm(units).relu().flatten(0, 1)
        features = self.layer.forward(hidden).relu().view_as(units) * present.unsqueeze(2)
        count = present.sum(dim=1, keepdim=True)
        return torch.cat((features.sum(dim=1) / count.clamp(min=1), features.amax(dim=1), count.log1p()), dim=1)


def set_readings(stored: Array, part: Part, states: Array, all_states: Array) -> Readings:
    """Gives the rows that are present in these states. `stored` has the part's columns of all observations."""
    room = part.shape[0]
    found = []
    for own in (states, evenly_sampled(all_states, _SAMPLED_SETS)):
        state, row = np.nonzero(stored[own, :room])
        found.append(stored[own[state, None], room + row[:, None] * part.row_width + np.arange(part.row_width)])
    values = np.concatenate(found)
    return Readings(values, np.arange(len(found[0])), np.arange(len(found[0]), len(values)))
