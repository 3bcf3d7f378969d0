"""Heads that value each candidate of a state in a pass of its own: an action's id, or a row of a set."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rlrun.config.schema import NetworkConfig
from rlrun.networks.dense import ACTIVATIONS, LAYER_NORM_EPS, Dense
from rlrun.networks.heads import Head
from rlrun.records import Array

_CANDIDATES_AT_ONCE = 1 << 14
_CANDIDATES_IN_CACHE = 1 << 11  # on a CPU and with no gradient, such blocks take half the time


class Candidates(NamedTuple):
    """The legal ids of several states, with their lists joined end to end."""

    ids: Tensor
    """`[candidates]`, as int64 with the bits of the uint64. For a set, its rows stand here."""
    row: Tensor
    """`[candidates]`: the row of the state that each id belongs to."""
    rows: int
    """The number of states."""

    @classmethod
    def of(cls, ids: Array, sizes: Array, device: torch.device) -> "Candidates":
        """Takes int64 lists that lie end to end, and their sizes."""
        row = np.arange(len(sizes)).repeat(sizes)
        return cls(torch.from_numpy(ids).to(device), torch.from_numpy(row).to(device), len(sizes))

    def sums(self, values: Tensor) -> Tensor:
        """Sums `[candidates, ...]` over each state's list.

        `index_add` would export as ScatterND, whose threads in onnxruntime lose some of the terms.
        """
        row = self.row.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
        return values.new_zeros((self.rows, *values.shape[1:])).scatter_add(0, row, values)

    def highest(self, q: Tensor) -> Tensor:
        """Gives the highest of `[candidates]` in each state's list."""
        return q.new_full((self.rows,), -torch.inf).scatter_reduce_(0, self.row, q, "amax")

    def log_sum_exp(self, q: Tensor) -> Tensor:
        highest = self.highest(q.detach())
        return self.sums((q - highest[self.row]).exp()).log() + highest

    def only(self, action: Tensor) -> "Candidates":
        """Keeps one candidate of each state. `action` indexes `ids`."""
        return Candidates(self.ids[action], self.row[action], self.rows)


class CandidateHead(Head):
    """A candidate's `inputs` pass through `from_id`, and join the state's features in the first hidden layer.

    With dueling (Wang et al., 2016), the last layer gives advantages, which are centred over the list that is asked
    about. So the mean over any list is the state's value, and the differences between ids do not depend on the list.
    """

    noise_width = 0

    def __init__(self, config: NetworkConfig, inputs: int, generator: torch.Generator) -> None:
        super().__init__(config)
        self.from_id = Dense(inputs, config.hidden[0], generator)
        self.norm = nn.LayerNorm(config.hidden[0], eps=LAYER_NORM_EPS) if config.layer_norm else nn.Identity()
        self._layers = [Dense(*pair, generator, normalized=config.layer_norm) for pair in pairwise(config.hidden)]
        self._layers.append(Dense(config.hidden[-1], self.kind.atoms, generator))
        self.layers = nn.ModuleList(self._layers)
        self.state_value = Dense(config.hidden[0], self.kind.atoms, generator) if config.dueling else None
        self._activation = ACTIVATIONS[config.activation]
        self.start_values()

    def inputs_of(self, ids: Tensor) -> Tensor:
        """Gives what the head reads of each candidate, `[candidates, inputs]`."""
        return ids

    def values_of_candidates(self, features: Tensor, candidates: Candidates, counted: Tensor | None = None) -> Tensor:
        """From `[rows, features]` to `[candidates, atoms]`. `counted` is 0 for a candidate that is padding."""
        scores = self._score_in_blocks(features, candidates.ids, candidates.row)
        if self.state_value is None:
            return scores
        counted = torch.ones_like(scores) if counted is None else counted
        mean_advantage = candidates.sums(scores * counted) / candidates.sums(counted).clamp(min=1)
        baseline = self.state_value.forward(self._activation(features)) - mean_advantage
        return scores + baseline.index_select(0, candidates.row)

    def _score_in_blocks(self, features: Tensor, ids: Tensor, row: Tensor) -> Tensor:
        at_once = _CANDIDATES_IN_CACHE if features.is_cpu and not torch.is_grad_enabled() else _CANDIDATES_AT_ONCE
        if torch.compiler.is_exporting() or len(ids) <= at_once:
            return self._score(features, ids, row)
        # Each block's activations are dropped, and computed again for the gradient, so memory stays bounded.
        score = partial(checkpoint, self._score, use_reentrant=False) if torch.is_grad_enabled() else self._score
        blocks = zip(ids.split(at_once), row.split(at_once), strict=True)
        return torch.cat([score(features, *block) for block in blocks])

    def _score(self, features: Tensor, ids: Tensor, row: Tensor) -> Tensor:
        return self.layer.forward(self.last_hidden(features, ids, row))

    def last_hidden(self, features: Tensor, ids: Tensor, row: Tensor) -> Tensor:
        """Gives what the last layer reads, `[candidates, hidden]`."""
        values: Tensor = self.norm(features.index_select(0, row) + self.from_id.forward(self.inputs_of(ids)))
        for layer in self._layers[:-1]:
            values = layer.forward(self._activation(values))
        return self._activation(values)

    @property
    def layer(self) -> Dense:
        """The last layer."""
        return self._layers[-1]

    @property
    def last_layers(self) -> list[Dense]:
        return [self.layer] if self.state_value is None else [self.layer, self.state_value]


class PickHead(CandidateHead):
    """For `network.picks_from`: the candidates are a set's rows. An absent one gets zeros."""

    def forward(self, features: Tensor, rows: Tensor, present: Tensor) -> Tensor:
        """Takes a `Set` whose rows are standardized, and gives `[states, room, atoms]`."""
        states = torch.arange(present.shape[0], device=present.device).unsqueeze(1).expand_as(present)
        counted = present.reshape(-1, 1)
        candidates = Candidates(rows.flatten(0, 1), states.flatten(), present.shape[0])
        return (self.values_of_candidates(features, candidates, counted) * counted).view(
            *present.shape, self.kind.atoms
        )
