"""Describes Gymnasium's spaces in rlrun's terms, and refuses those that it cannot learn in."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from gymnasium import spaces
from msgspec.structs import replace

from rlrun.config.schema import EnvConfig
from rlrun.errors import ConfigError
from rlrun.records import Array
from rlrun.spaces.actions import MASK_KEY, MAX_JOINT_ACTIONS, ActionPart, ActionSpec
from rlrun.spaces.nesting import Keys, subscripts
from rlrun.spaces.observations import ObservationSpec, Part
from rlrun.spaces.sets import MAX_ROWS, Rows
from rlrun.spaces.task import Member

MAX_CHOICES, MAX_ACTIONS = 1 << 22, 1 << 20
Bounds = dict[Keys, tuple[Array, Array]]
"""The least and the greatest values of each Box in an observation, flat, by its path."""
_NO_BOUND = 1e30  # Many spaces give the largest float for infinity.
_DISCRETE = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def member_of(name: object, sees: spaces.Space[Any], does: spaces.Space[Any], config: EnvConfig) -> Member:
    """Describe one agent by its observation space and its action space."""
    action = action_spec(does, config.name_key)
    action = replace(action, joins_masks=config.mask_layout == "dimensions" and action.has_two_mask_layouts)
    return Member(str(name), observation_spec(sees, config.name_key), action)


def observation_spec(space: spaces.Space[Any], key: str) -> ObservationSpec:
    parts = tuple(_part(leaf, path, key) for path, leaf in _leaves(space) if not (path and _is_text(leaf)))
    if not parts:
        raise ConfigError(key, f"the observation space {space} holds nothing to learn from")
    return ObservationSpec(parts)


def _leaves(space: spaces.Space[Any], path: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
        return
    for name, entry in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        if path or name != MASK_KEY:
            yield from _leaves(entry, (*path, name))


def _is_text(space: spaces.Space[Any]) -> bool:
    """Goes by the dtype, since MiniGrid's mission is text without being a `Text` space."""
    return isinstance(dtype := getattr(space, "dtype", None), np.dtype) and dtype.kind in "US"


def _part(space: spaces.Space[Any], path: Keys, key: str) -> Part:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        part = Part(path, tuple(space.shape or ()), str(space.dtype), *_choices(space))
        if part.width > MAX_CHOICES:
            problem = f"{part.name} has {part.width:,} choices, each with an input, and the limit is {MAX_CHOICES:,}"
            raise ConfigError(key, f"{problem}; observe the numbers that the state is made of, as a Box")
        return part
    if isinstance(space, spaces.Box):
        brightest = float(space.high.max(initial=1)) if space.dtype == np.uint8 else 1.0
        is_frame = is_image(space.shape) or (len(space.shape) == 2 and brightest == 255)
        return Part(path, space.shape, str(space.dtype), is_frame=is_frame, scale=1 / brightest if is_frame else 1.0)
    if isinstance(space, spaces.MultiBinary):
        is_frame = is_image(space.shape)
        return Part(path, space.shape, "uint8" if is_frame else str(space.dtype), is_frame=is_frame)
    name = type(space).__name__
    if isinstance(space, spaces.Sequence):
        if isinstance(row := space.feature_space, spaces.Box):
            return Part(path, (MAX_ROWS, *row.shape), str(row.dtype), rows=Rows("array" if space.stack else "tuple"))
        name += f" of {type(row).__name__}"
    kinds = "Discrete, Box, MultiDiscrete, MultiBinary, Tuple, Dict or a Sequence of Box"
    raise ConfigError(key, f"cannot observe a {name}; turn it into {kinds} with env.wrappers")


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and sorted(shape)[1] >= 3


def action_spec(space: spaces.Space[Any], key: str) -> ActionSpec:
    """A Box gets its default bins here. `network.action_bins` applies later."""
    leaves = list(_leaves(space))
    if not (parts := tuple(_action_part(leaf, path, key) for path, leaf in leaves)):
        raise ConfigError(key, f"its action space, {space}, is empty")
    require_few_actions(sum(part.dimensions for part in parts), key)
    each = [_choices(leaf) for _, leaf in leaves]
    sizes, starts = (tuple(chain.from_iterable(own)) for own in zip(*each, strict=True))
    if isinstance(space, _DISCRETE):
        action = ActionSpec(sizes, starts, tuple(space.shape or ()), str(space.dtype))
    else:
        continuous = sum(len(part.lows) for part in parts)
        bins = default_bins(continuous) if continuous else 0
        action = ActionSpec(sizes, starts, (len(sizes),), parts=parts, bins=bins).with_bins(bins)
    require_few_actions(sum(action.sizes), key)
    return replace(action, branched=bool(action.bins or (action.shape and action.combinations > MAX_JOINT_ACTIONS)))


def default_bins(dimensions: int) -> int:
    """Each bin costs time, and a single dimension's precision matters less among many."""
    return 65 if dimensions <= 2 else 33 if dimensions <= 4 else 17


def _action_part(space: spaces.Space[Any], path: Keys, key: str) -> ActionPart:
    name = f"the action{subscripts(path)}"
    if not isinstance(space, spaces.Box | _DISCRETE):
        kinds = "Discrete, Box, MultiDiscrete, MultiBinary, Tuple or Dict"
        raise ConfigError(key, f"{name} is a {type(space).__name__}; turn it into {kinds} with an ActionWrapper")
    part = ActionPart(path, tuple(space.shape or ()), str(space.dtype))
    if not part.dimensions:
        raise ConfigError(key, f"{name} is empty, {space}")
    if not isinstance(space, spaces.Box):
        return part
    lows, highs = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
    if not space.is_bounded() or np.abs([lows, highs]).max() >= _NO_BOUND:
        remedy = "give it the least and the greatest action that make sense as `low` and `high`"
        raise ConfigError(key, f"{name} is an unbounded Box, {space}; {remedy}")
    return replace(part, lows=tuple(lows.tolist()), highs=tuple(highs.tolist()))


def require_few_actions(count: int, key: str) -> None:
    if count > MAX_ACTIONS:
        problem = f"its actions have {count:,} choices, each with an output, and the limit is {MAX_ACTIONS:,}"
        raise ConfigError(key, f"{problem}; divide an action into small parts, as a MultiDiscrete")


def _choices(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Gives each dimension's number of choices and its first one. A Box counts as its two bounds."""
    if isinstance(space, spaces.MultiBinary | spaces.Box):
        return (2,) * (dimensions := math.prod(space.shape)), (0,) * dimensions
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())


def box_bounds(alike: list[spaces.Space[Any]]) -> Bounds:
    """Return bounds that hold for all of these spaces, which differ in nothing else."""
    each = [{path: leaf for path, leaf in _leaves(space) if isinstance(leaf, spaces.Box)} for space in alike]
    return {
        path: (
            np.min([own.get(path, box).low for own in each], axis=0).ravel().astype(np.float64),
            np.max([own.get(path, box).high for own in each], axis=0).ravel().astype(np.float64),
        )
        for boxes in each[:1]
        for path, box in boxes.items()
    }


def text_notices(space: spaces.Space[Any]) -> tuple[str, ...]:
    texts = (subscripts(path) for path, leaf in _leaves(space) if _is_text(leaf))
    return tuple(f"the observation{where} is text, and is left out" for where in texts)
