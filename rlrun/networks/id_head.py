"""The head for action ids, which values each id of a state's own list."""

from collections.abc import Sequence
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
from rlrun.spaces.task import TaskSpec

_CANDIDATES_AT_ONCE = 1 << 14
_CANDIDATES_IN_CACHE = 1 << 11  # on a CPU and with no gradient, such blocks take half the time


class Candidates(NamedTuple):
    """The legal ids of several states, with their lists joined end to end."""

    ids: Tensor
    """`[candidates]`, as int64 with the bits of the uint64."""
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
    """Values each state's own list of 64-bit ids. It reads an id's bits, so it can value one that it never saw.

    The bits join the state's features in the first hidden layer.
    `bit_masks` has the bit that each row of `from_id` reads. Where the task's ids keep coming, the rows are put to use
    from the last one backwards, which reads bit 0. A mask of 0 marks a row that is still free.

    With dueling (Wang et al., 2016), the last layer gives advantages, which are centred over the list that is asked
    about. So the mean over any list is the state's value, and the differences between ids do not depend on the list.
    """

    noise_width = 0
    bit_masks: Tensor
    seen_bits: Tensor
    """`[2]`: the bits that were 1 in any id so far, and those that were 0 in any."""

    def __init__(self, config: NetworkConfig, task: TaskSpec, generator: torch.Generator) -> None:
        super().__init__(config)
        is_growing = task.finds_id_bits
        masks = np.pad(masks_of([0]), (63, 0)) if is_growing else masks_of(task.id_bits)
        self.register_buffer("bit_masks", torch.from_numpy(masks), persistent=is_growing)
        self.register_buffer("seen_bits", torch.zeros(2, dtype=torch.int64), persistent=is_growing)
        self.from_id = Dense(len(masks), config.hidden[0], generator)
        self.norm = nn.LayerNorm(config.hidden[0], eps=LAYER_NORM_EPS) if config.layer_norm else nn.Identity()
        self._layers = [Dense(*pair, generator, normalized=config.layer_norm) for pair in pairwise(config.hidden)]
        self._layers.append(Dense(config.hidden[-1], self.kind.atoms, generator))
        self.layers = nn.ModuleList(self._layers)
        self.state_value = Dense(config.hidden[0], self.kind.atoms, generator) if config.dueling else None
        self._activation = ACTIVATIONS[config.activation]
        self.start_values()

    def forward(self, features: Tensor, noise: None, candidates: Candidates) -> Tensor:
        """From `[rows, features]` to `[candidates, atoms]`."""
        scores = self._score_in_blocks(features, candidates.ids, candidates.row)
        if self.state_value is None:
            return scores
        mean_advantage = candidates.sums(scores) / candidates.sums(torch.ones_like(scores))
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
        bits = torch.where((ids.unsqueeze(1) & self.bit_masks) == 0, -1.0, 1.0) * (self.bit_masks != 0)
        values: Tensor = self.norm(features.index_select(0, row) + self.from_id.forward(bits))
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

    @property
    def bits_in_use(self) -> list[int]:
        """The bits that the last rows of `from_id` read, in the rows' order. 0 is the lowest bit."""
        return bits_of(self.bit_masks)

    def take_in_bits(self, ids: Array, keeps_values: bool) -> None:
        """Begins to read the bits that vary once these int64 ids are counted. With `keeps_values`, they start at 0."""
        self.seen_bits |= self.seen_bits.new_tensor([np.bitwise_or.reduce(ids), ~np.bitwise_and.reduce(ids)])
        varying = int(self.seen_bits[0] & self.seen_bits[1])
        used = self.bits_in_use
        new = [bit for bit in range(64) if varying >> bit & 1 and bit not in used]
        rows = slice(64 - len(used) - len(new), 64 - len(used))
        self.bit_masks[rows] = torch.from_numpy(masks_of(new))
        if keeps_values:
            self.from_id.weight.data[rows] = 0


def masks_of(bits: Sequence[int]) -> Array:
    return np.array([1 << bit for bit in bits], np.uint64).view(np.int64)


def for_bits_of(task: TaskSpec, weights: dict[str, Array], trained: TaskSpec) -> dict[str, Array]:
    """Lays out weights that read the id bits of `trained` for a network for `task`. New bits start at 0."""
    if task.finds_id_bits and trained.finds_id_bits:
        return weights
    weights = dict(weights)
    masks = weights.pop("head.bit_masks", masks_of(trained.id_bits))
    rows = weights["head.from_id.weight"]
    weights.pop("head.seen_bits", None)
    wanted = np.pad(masks, (64 - len(masks), 0)) if task.finds_id_bits else masks_of(task.id_bits)
    weights["head.from_id.weight"] = (wanted[:, None] == masks).astype(np.float32) @ rows
    if task.finds_id_bits:
        weights |= {"head.bit_masks": wanted, "head.seen_bits": np.full(2, np.bitwise_or.reduce(masks))}
    return weights


def bits_of(masks: Array | Tensor) -> list[int]:
    return [(mask % 2**64).bit_length() - 1 for mask in masks.tolist() if mask]
