"""Stored rows as floats, and the scaling that brings them to unit size."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.records import Array
from rlrun.spaces.observations import ObservationSpec, Part


def as_floats(stored: Tensor) -> Tensor:
    return stored.clone(memory_format=torch.contiguous_format).view(torch.float32)


def stored_values(stored: Tensor, part: Part) -> Tensor:
    """One part's bytes in the dtype that they were written in."""
    return stored if part.stored_as == np.uint8 else as_floats(stored)


def flat_values(rows: Tensor, observation: ObservationSpec) -> Tensor:
    """Single observations as plain vectors, images included."""
    if observation.kind == "vector":
        return rows
    return torch.cat([stored_values(rows[:, span], part) * part.scale for part, span in observation.spans()], dim=1)


def fit_scaling(vectors: Array, is_measure: Any = True) -> tuple[Array, Array]:
    """The shift and factor that give a column mean 0 and deviation 1. Flags and constants stay as they are."""
    if not len(vectors):
        return np.zeros(vectors.shape[1]), np.ones(vectors.shape[1])
    mean, deviation = vectors.mean(axis=0, dtype=np.float64), vectors.std(axis=0, dtype=np.float64)
    is_fitted = is_measure & ~((vectors == 0) | (vectors == 1)).all(axis=0) & (deviation > 1e-8)
    return mean * is_fitted, 1 / np.where(is_fitted, deviation, 1)
