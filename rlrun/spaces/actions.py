"""How an action's index becomes the environment's own action, and how masks are read."""

import math
from collections.abc import Callable, Mapping
from functools import cache, reduce
from itertools import accumulate, chain, pairwise
from operator import getitem
from typing import Any, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from rlrun.records import Array
from rlrun.spaces.nesting import Keys, nest, subscripts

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


class ActionPart(Struct, frozen=True):
    """One leaf of an action space, found at `path` in its Dicts and Tuples. A Box has bounds for each dimension."""

    path: Keys
    shape: tuple[int, ...]
    dtype: str
    lows: tuple[float, ...] = ()
    highs: tuple[float, ...] = ()

    @property
    def dimensions(self) -> int:
        return math.prod(self.shape)

    @property
    def is_whole(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    def bin_counts(self, bins: int) -> list[int]:
        """A dimension has fewer bins if it has fewer values."""
        spans = np.subtract(self.highs, self.lows)
        return [int(min(bins, span + 1)) if self.is_whole or not span else bins for span in spans]


class ActionSpec(Struct, frozen=True):
    """A Discrete, or a MultiDiscrete or MultiBinary whose combinations are numbered in C order.

    If it is `branched`, an action is instead a choice from 0 for each dimension. The network's values and the masks
    then have an entry for each choice, with the dimensions joined end to end.

    A Box, a Tuple or a Dict counts as a MultiDiscrete of the dimensions of all its `parts`. The choices in a dimension
    of a Box are evenly spaced values from one bound to the other, called bins. Such actions are always branched.
    """

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    joins_masks: bool = False  # A mask whose length fits both layouts is one mask for each dimension, joined.
    branched: bool = False
    parts: tuple[ActionPart, ...] = ()
    bins: int = 0  # This is above 0 if any part is a Box.

    def with_bins(self, bins: int) -> Self:
        if not self.bins:
            return self
        sizes = (part.bin_counts(bins) if part.lows else self.sizes[own] for part, own in self.spans())
        return replace(self, sizes=tuple(chain.from_iterable(sizes)), bins=bins)

    def spans(self) -> list[tuple[ActionPart, slice]]:
        """Gives each part with its dimensions."""
        ends = pairwise(accumulate((part.dimensions for part in self.parts), initial=0))
        return [(part, slice(*own)) for part, own in zip(self.parts, ends, strict=True)]

    @property
    def is_binned(self) -> list[bool]:
        """Says for each branch whether it is a dimension of a Box."""
        if not self.bins:
            return [False] * len(self.branch_sizes)
        return [bool(part.lows) for part in self.parts for _ in range(part.dimensions)]

    def choice_values(self) -> Array:
        """Gives the number that each choice stands for, with the dimensions joined end to end."""
        values: list[Array] = [np.arange(size) + start for size, start in zip(self.sizes, self.starts, strict=True)]
        for part, own in self.spans():
            if part.lows:
                bins = map(np.linspace, part.lows, part.highs, self.sizes[own])
                values[own] = map(np.rint, bins) if part.is_whole else bins
        return np.concatenate(values, dtype=np.float64)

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

    def entries_of(self, narrower: "ActionSpec") -> Array:
        """Gives the place of each of its values among these, where each of its branches starts one of these."""
        pairs = zip(self.branches, narrower.branch_sizes, strict=False)
        return np.concatenate([np.arange(size) + branch.start for branch, size in pairs])

    def describe(self) -> str:
        if self.bins:
            sizes = [size for size, is_binned in zip(self.sizes, self.is_binned, strict=True) if not is_binned]
            choices = f", and choices of {sizes}" * bool(sizes)
            return f"{sum(self.is_binned)} continuous dimensions of {self.bins} bins{choices}"
        return f"a head for each of the sizes {list(self.sizes)}" if self.branched else f"{self.count} actions"

    def of_each_agent(self, stored: Array) -> Array:
        """From `[..., agents * branches]` to what `decode` takes at `[..., agents]`, as a view."""
        return stored.reshape(*stored.shape[:-1], -1, len(self.sizes)) if self.branched else stored

    @property
    def has_two_mask_layouts(self) -> bool:
        """Whether a mask with an entry for each combination is as long as the masks of all dimensions, joined."""
        return not self.bins and len(self.sizes) > 1 and sum(self.sizes) == self.combinations

    def decode(self, index: Any) -> Any:
        """Gives the environment's action for an index, or for a choice in each branch."""
        if not self.shape:
            return int(index) + self.starts[0]
        return self.batch_decoder()(np.asarray(index))

    def batch_decoder(self) -> Callable[[Array], Any]:
        """Gives a fast `decode`. Its argument may have leading axes, which every array of the action then has."""
        return _batch_decoder(self)

    def idle(self) -> Any:
        """Gives the action of an agent that has left: each first choice, and the middle of a Box."""
        choices = np.multiply(self.branch_sizes, self.is_binned) // 2
        return self.decoder()(choices if self.branched else 0)

    def index_of(self, action: Any) -> int | None:
        """Undoes `decode` for actions that do not branch. Gives None for what is no action."""
        try:
            choices = np.hstack([np.ravel(_at(action, part.path)) for part in self.parts] or [np.ravel(action)])
            return int(np.ravel_multi_index(tuple(choices - self.starts), self.sizes))
        except (LookupError, TypeError, ValueError):
            return None

    def decoder(self, kind: type[int] = Action) -> Callable[[Any], Any]:
        """Gives a fast function from an index to the action that the environment is given. One number is a `kind`."""
        if self.shape:
            return self.batch_decoder()
        return [kind(self.decode(index)) for index in range(self.count)].__getitem__

    def is_ambiguous(self, mask: Any) -> bool:
        """Whether the mask could have an entry for each combination as well as a part for each dimension."""
        return self.has_two_mask_layouts and mask is not None and not self._has_a_part_for_each_dimension(mask)

    def write_mask(self, mask: Any, row: Array) -> None:
        """Copies a mask into `row`, `[actions]`.

        The mask has an entry for each action. With several dimensions it may also be a mask for each of them, in a
        sequence or joined end to end. In a team, `row` may be wider than this member's actions, and so may the mask.
        """
        if self.parts:
            mask = self._for_each_dimension(mask)
        if self.shape:
            mask = self._by_choice(mask) if self.branched else self._by_combination(mask)
        mask = np.asarray(mask)
        if mask.size != row.size:
            if mask.size != self.count:
                joined = f", or {sum(self.sizes)} choices over all dimensions" * (len(self.sizes) > 1)
                raise ValueError(f"the action mask has shape {mask.shape}, and there are {self.count} actions{joined}")
            row = row[: mask.size]
        row[...] = mask.reshape(-1)

    def _for_each_dimension(self, mask: Any) -> Any:
        """Reads a mask that is nested as the parts are, or that joins the discrete ones alone. Others stay as they are.

        As in Gymnasium's `sample`, a part's mask may be None, which allows all. A Box has no other.
        """
        legal = np.ones(sum(self.sizes), bool)
        is_discrete = np.repeat([not part.lows for part in self.parts for _ in range(part.dimensions)], self.sizes)
        is_nested = isinstance(mask, Mapping | tuple) or (isinstance(mask, list) and self.bins)
        if is_nested and not all(map(np.isscalar, mask.values() if isinstance(mask, Mapping) else mask)):
            given = [_part_mask(mask, part, sum(self.sizes[own])) for part, own in self.spans() if not part.lows]
            legal[is_discrete] = np.concatenate([[], *given])
        elif not self.bins or np.size(mask) == len(legal):
            return mask
        elif np.size(mask) == is_discrete.sum():
            legal[is_discrete] = np.ravel(mask)
        else:
            choices = f"the actions' discrete parts have {is_discrete.sum()} choices"
            raise ValueError(f"the action mask has shape {np.shape(mask)}, and {choices}; a Box takes no mask")
        return tuple(np.split(legal, np.cumsum(self.sizes[:-1])))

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


@cache
def _batch_decoder(spec: ActionSpec) -> Callable[[Array], Any]:
    def choices_of(index: Any) -> Any:
        return index if spec.branched else np.stack(np.unravel_index(index, spec.sizes), axis=-1)

    def decode_plain(index: Any) -> Any:
        choices = np.add(choices_of(index), spec.starts)
        return choices.astype(spec.dtype).reshape(choices.shape[:-1] + spec.shape)

    def decode_parts(index: Any) -> Any:
        numbers = values[offsets + choices_of(index)]
        lanes = numbers.shape[:-1]
        leaves = []
        for part, own in spans:
            leaf = numbers[..., own].astype(part.dtype).reshape(lanes + part.shape)
            leaves.append((part.path, leaf if part.lows else leaf[()]))  # A Discrete's action is a number.
        return nest(leaves)

    if not spec.shape:
        return (np.arange(spec.count) + spec.starts[0]).__getitem__
    if not spec.parts:
        return decode_plain
    values = spec.choice_values()
    offsets = np.cumsum((0, *spec.sizes[:-1]))
    spans = spec.spans()
    return decode_parts


def _at(nested: Any, path: Keys) -> Any:
    return reduce(getitem, path, nested)


def _part_mask(mask: Any, part: ActionPart, choices: int) -> Array:
    for key in part.path:
        if mask is not None:
            mask = mask.get(key) if isinstance(mask, Mapping) else mask[key] if key in range(len(mask)) else None
    if mask is None:
        return np.ones(choices, bool)
    joined = np.concatenate([np.ravel(one) for one in mask])
    if len(joined) != choices:
        raise ValueError(f"the action mask{subscripts(part.path)} has {len(joined)} entries for {choices} choices")
    return joined


def mask_in(obs: Any, keys: tuple[str, ...] = ()) -> Any:
    """Gives the mask that a Dict observation carries, or None. `keys` are the task's `mask_keys`."""
    for key in keys or (MASK_KEY,):
        obs = obs.get(key) if isinstance(obs, Mapping) else None
    return obs
