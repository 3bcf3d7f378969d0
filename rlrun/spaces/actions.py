"""How an action's index becomes the environment's own action, and how masks are read."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from rlrun.records import Array

MASK_KEY = "action_mask"


class ActionSpec(Struct, frozen=True):
    """A Discrete, or a MultiDiscrete whose combinations are numbered in C order."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    def decode(self, index: int) -> Any:
        if not self.shape:
            return index + self.starts[0]
        return np.add(np.unravel_index(index, self.sizes), self.starts).astype(self.dtype).reshape(self.shape)

    def write_mask(self, mask: Any, row: Array) -> None:
        """Copy a mask into `row`, `[actions]`.

        The mask has an entry for each action. For a MultiDiscrete it may be a tuple with a mask for each dimension.
        In a team, `row` may be wider than this member's actions, and so may the mask.
        """
        if self.shape and isinstance(mask, tuple) and tuple(map(np.size, mask)) == self.sizes:
            mask = np.all(np.meshgrid(*mask, indexing="ij"), axis=0)
        mask = np.asarray(mask)
        if mask.size != row.size:
            if mask.size != self.count:
                raise ValueError(f"the action mask has shape {mask.shape}, and there are {self.count} actions")
            row = row[: mask.size]
        row[...] = mask.reshape(-1)


def mask_in(obs: Any) -> Any:
    """Return the mask that a Dict observation carries, or None."""
    return obs.get(MASK_KEY) if isinstance(obs, Mapping) else None
