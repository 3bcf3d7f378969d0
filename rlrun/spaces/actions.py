"""How an action's index becomes the environment's own action, and how masks are read."""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from rlrun.records import Array

MASK_KEY = "action_mask"
MAX_JOINT_ACTIONS = 4096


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
    """A Discrete, or a MultiDiscrete or MultiBinary whose combinations are numbered in C order.

    If it is `branched`, an action is instead a choice from 0 for each dimension. The network's values and the masks
    then have an entry for each choice, with the dimensions joined end to end.
    """

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    joins_masks: bool = False  # A mask whose length fits both layouts is one mask for each dimension, joined.
    branched: bool = False
    is_tuple: bool = False  # The space is a Tuple of Discretes, which counts as a MultiDiscrete.

    @property
    def combinations(self) -> int:
        return math.prod(self.sizes)

    @property
    def count(self) -> int:
        """The number of the network's values, and of a stored mask's entries."""
        return sum(self.branch_sizes)

    @property
    def branch_sizes(self) -> tuple[int, ...]:
        """Without branching there is one branch, which holds all actions."""
        return self.sizes if self.branched else (self.combinations,)

    @property
    def branches(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.branch_sizes, initial=0))]

    def describe(self) -> str:
        return f"a head for each of the sizes {list(self.sizes)}" if self.branched else f"{self.count} actions"

    def of_each_agent(self, stored: Array) -> Array:
        """From `[..., agents * branches]` to what `decode` takes at `[..., agents]`, as a view."""
        return stored.reshape(*stored.shape[:-1], -1, len(self.sizes)) if self.branched else stored

    @property
    def has_two_mask_layouts(self) -> bool:
        """Whether a mask with an entry for each combination is as long as the masks of all dimensions, joined."""
        return len(self.sizes) > 1 and sum(self.sizes) == self.combinations

    def decode(self, index: Any) -> Any:
        """Gives the environment's action for an index, or for a choice in each branch."""
        if not self.shape:
            return int(index) + self.starts[0]
        choices = index if self.branched else np.unravel_index(index, self.sizes)
        action = np.add(choices, self.starts).astype(self.dtype).reshape(self.shape)
        return tuple(action) if self.is_tuple else action

    def index_of(self, action: Any) -> int | None:
        """Undoes `decode` for actions that do not branch. Gives None for what is no action."""
        try:
            return int(np.ravel_multi_index(tuple(np.ravel(action) - self.starts), self.sizes))
        except (TypeError, ValueError):
            return None

    def decoder(self, kind: type[int] = Action) -> Callable[[Any], Any]:
        """Gives a fast function from an index to the action that the environment is given. One number is a `kind`."""
        return self.decode if self.shape else [kind(self.decode(index)) for index in range(self.count)].__getitem__

    def is_ambiguous(self, mask: Any) -> bool:
        """Whether the mask could have an entry for each combination as well as a part for each dimension."""
        return self.has_two_mask_layouts and mask is not None and not self._has_a_part_for_each_dimension(mask)

    def write_mask(self, mask: Any, row: Array) -> None:
        """Copies a mask into `row`, `[actions]`.

        The mask has an entry for each action. With several dimensions it may also be a mask for each of them, in a
        sequence or joined end to end. In a team, `row` may be wider than this member's actions, and so may the mask.
        """
        if self.shape:
            mask = self._by_choice(mask) if self.branched else self._by_combination(mask)
        mask = np.asarray(mask)
        if mask.size != row.size:
            if mask.size != self.count:
                joined = f", or {sum(self.sizes)} choices over all dimensions" * (len(self.sizes) > 1)
                raise ValueError(f"the action mask has shape {mask.shape}, and there are {self.count} actions{joined}")
            row = row[: mask.size]
        row[...] = mask.reshape(-1)

    def _by_choice(self, mask: Any) -> Array:
        """Gives a mask over all branches' choices. If one branch has no legal choice, none is legal."""
        if self._has_a_part_for_each_dimension(mask):
            mask = np.concatenate([np.ravel(part) for part in mask])
        elif np.size(mask) != self.count or (self.has_two_mask_layouts and not self.joins_masks):
            needed = f"a mask for each dimension, {self.count} entries in all, and none over combinations"
            raise ValueError(f"the action mask has shape {np.shape(mask)}, and network.branching needs {needed}")
        legal = np.ravel(mask).astype(bool)
        return np.asarray(legal & np.logical_or.reduceat(legal, np.cumsum((0, *self.sizes[:-1]))).all())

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


def mask_in(obs: Any, keys: tuple[str, ...] = ()) -> Any:
    """Gives the mask that a Dict observation carries, or None. `keys` are the task's `mask_keys`."""
    for key in keys or (MASK_KEY,):
        obs = obs.get(key) if isinstance(obs, Mapping) else None
    return obs
