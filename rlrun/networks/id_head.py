"""The head for action ids, which values each id of a state's own list."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlrun.config.schema import NetworkConfig
from rlrun.networks.candidates import CandidateHead, Candidates
from rlrun.records import Array
from rlrun.spaces.task import TaskSpec


class IdHead(CandidateHead):
    """Values each state's own list of 64-bit ids. It reads an id's bits, so it can value one that it never saw.

    `bit_masks` has the bit that each row of `from_id` reads. Where the task's ids keep coming, the rows are put to use
    from the last one backwards, which reads bit 0. A mask of 0 marks a row that is still free.
    """

    bit_masks: Tensor
    seen_bits: Tensor
    """`[2]`: the bits that were 1 in any id so far, and those that were 0 in any."""

    def __init__(self, config: NetworkConfig, task: TaskSpec, generator: torch.Generator) -> None:
        is_growing = task.finds_id_bits
        masks = np.pad(masks_of([0]), (63, 0)) if is_growing else masks_of(task.id_bits)
        super().__init__(config, len(masks), generator)
        self.register_buffer("bit_masks", torch.from_numpy(masks), persistent=is_growing)
        self.register_buffer("seen_bits", torch.zeros(2, dtype=torch.int64), persistent=is_growing)

    def forward(self, features: Tensor, noise: None, candidates: Candidates) -> Tensor:
        """From `[rows, features]` to `[candidates, atoms]`."""
        return self.values_of_candidates(features, candidates)

    def inputs_of(self, ids: Tensor) -> Tensor:
        return torch.where((ids.unsqueeze(1) & self.bit_masks) == 0, -1.0, 1.0) * (self.bit_masks != 0)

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
