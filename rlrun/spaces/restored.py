"""From the description that is saved with the weights back to a Gymnasium space, which a user's torso is built from."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from rlrun.spaces.nesting import nest
from rlrun.spaces.observations import Part
from rlrun.spaces.task import TaskSpec


def observation_space(task: TaskSpec, stack: int) -> spaces.Space[Any]:
    """Holds the parts that rlrun stores, so no mask and no text. A stack gives each of them a first axis."""
    parts = zip(task.observation.parts, task.bounds or repeat(()), strict=False)
    space = _joined(nest([(part.path, _leaf(part, bounds)) for part, bounds in parts]))
    return space if stack == 1 else batch_space(space, stack)


def _leaf(part: Part, bounds: tuple[tuple[float, ...], ...]) -> spaces.Space[Any]:
    dtype: Any = np.dtype(part.dtype)
    if part.sizes and not part.shape:
        return spaces.Discrete(part.sizes[0], start=part.starts[0])
    if part.sizes:
        sizes, starts = np.reshape(part.sizes, part.shape), np.reshape(part.starts, part.shape)
        return spaces.MultiDiscrete(sizes, dtype, start=starts)
    if not bounds and dtype.kind in "iu" and part.scale == 1:
        return spaces.MultiBinary(part.shape[0] if len(part.shape) == 1 else part.shape)
    widest = ((0,), (255,)) if dtype == np.uint8 else ((-np.inf,), (np.inf,))
    low, high = (np.resize(_as(dtype, values), part.shape) for values in bounds or widest)
    return spaces.Box(low, high, dtype=dtype)


def _as(dtype: Any, values: tuple[float, ...]) -> Any:
    """Converts bounds to `dtype`. They are clipped, since a float rounds the largest int64 up and out of range."""
    return np.array([min(int(value), np.iinfo(dtype).max) for value in values] if dtype.kind in "iu" else values, dtype)


def _joined(nested: Any) -> Any:
    if isinstance(nested, Mapping):
        return spaces.Dict([(key, _joined(inner)) for key, inner in nested.items()])  # A list keeps its order.
    return spaces.Tuple(map(_joined, nested)) if isinstance(nested, tuple) else nested
