"""How an action's index becomes the environment's own action, and how masks are read."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from rlrun.records import Array

MASK_KEY = "action_mask"


class Action(int):
    """An int that also has the attributes of NumPy's, such as `item`, which Stable-Baselines3's actions have."""

    __slots__ = ()

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)


def _as_in_numpy(name: str) -> property:
    return property(lambda action: getattr(np.int64(action), name))


# A `__getattr__` would do the same, but NumPy would call it at each operation with an action.
for _name in set(dir(np.int64)) - set(dir(int)):
    if not _name.startswith("_"):
        setattr(Action, _name, _as_in_numpy(_name))


class ActionSpec(Struct, frozen=True):
    """A Discrete, or a MultiDiscrete or MultiBinary whose combinations are numbered in C order."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    joins_masks: bool = False  # A mask whose length fits both layouts is one mask for each dimension, joined.

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    @property
    def has_two_mask_layouts(self) -> bool:
        """Whether a mask with an entry for each combination is as long as the masks of all dimensions, joined."""
        return len(self.sizes) > 1 and sum(self.sizes) == self.count

    def decode(self, index: int) -> Any:
        if not self.shape:
            return index + self.starts[0]
        return np.add(np.unravel_index(index, self.sizes), self.starts).astype(self.dtype).reshape(self.shape)

    def decoder(self) -> Callable[[int], Any]:
        """Return a fast function from an index to the action that the environment is given."""
        return self.decode if self.shape else [Action(self.decode(index)) for index in range(self.count)].__getitem__

    def is_ambiguous(self, mask: Any) -> bool:
        """Whether the mask could have an entry for each combination as well as a part for each dimension."""
        return self.has_two_mask_layouts and mask is not None and not self._has_a_part_for_each_dimension(mask)

    def write_mask(self, mask: Any, row: Array) -> None:
        """Copy a mask into `row`, `[actions]`.

        The mask has an entry for each action. With several dimensions it may also be a mask for each of them, in a
        sequence or joined end to end. In a team, `row` may be wider than this member's actions, and so may the mask.
        """
        if self.shape:
            mask = self._by_combination(mask)
        mask = np.asarray(mask)
        if mask.size != row.size:
            if mask.size != self.count:
                joined = f", or {sum(self.sizes)} choices over all dimensions" * (len(self.sizes) > 1)
                raise ValueError(f"the action mask has shape {mask.shape}, and there are {self.count} actions{joined}")
            row = row[: mask.size]
        row[...] = mask.reshape(-1)

    def _by_combination(self, mask: Any) -> Any:
        if not self._has_a_part_for_each_dimension(mask):
            if np.size(mask) != sum(self.sizes) or (np.size(mask) == self.count and not self.joins_masks):
                return mask
            mask = np.split(np.ravel(mask), np.cumsum(self.sizes[:-1]))
        return np.all(np.meshgrid(*mask, indexing="ij"), axis=0)

    def _has_a_part_for_each_dimension(self, mask: Any) -> bool:
        """A list of equally long lists does not count, since it may be a table of combinations."""
        is_sequence = isinstance(mask, tuple) or (isinstance(mask, list) and len(set(self.sizes)) > 1)
        return is_sequence and tuple(map(np.size, mask)) == self.sizes


def mask_in(obs: Any) -> Any:
    """Return the mask that a Dict observation carries, or None."""
    return obs.get(MASK_KEY) if isinstance(obs, Mapping) else None
