"""Observations of the conventions that have no spaces, whose form is taken from the arrays."""

from typing import Any

import numpy as np

from rlrun.envs.conventions import ConventionError, described
from rlrun.envs.reading.spaces import is_image
from rlrun.spaces.observations import Part


def has_rows(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and getattr(value, "ndim", 1) > 0


def require_rows(field: str, value: Any, agents: int) -> None:
    if not has_rows(value) or len(value) != agents:
        raise ConventionError(field, described(value), f"a first axis of {agents} agents")


def part_of(path: tuple[str, ...], value: Any) -> Part:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ConventionError("obs" + "".join(f"[{key!r}]" for key in path), f"values of type {array.dtype}", "numbers")
    is_frame = is_image(array.shape)
    scale = 1 / 255 if is_frame and array.dtype == np.uint8 else 1.0
    return Part(path, array.shape, str(array.dtype), is_frame=is_frame, scale=scale)
