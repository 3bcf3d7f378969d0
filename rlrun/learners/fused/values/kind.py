"""The fused twin of the ValueKind seam."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from rlrun.kernels.compiled import inlined
from rlrun.kernels.program import Program
from rlrun.learners.fused.passes import Activations, Pass
from rlrun.records import Array
from rlrun.values.kind import ValueKind


class LossRows(NamedTuple):
    """What a loss needs besides values, with an entry for each of a batch's rewards."""

    reward: Array
    discount: Array
    weight: Array
    is_valid: Array
    errors: Array
    """The loss writes each entry's error here, for the priorities."""
    sums: Array
    """The loss adds its mean and the mean value taken to the first two."""
    value_unit: Array
    """`[1]`. A value times this is in units of the shaped reward."""


class FusedKind(ABC):
    """Adds the steps that compute what `twin` does. A row holds its actions' atoms end to end."""

    def __init__(self, twin: ValueKind) -> None:
        self.twin = twin

    @abstractmethod
    def expected(self, run: Pass, outputs: Activations) -> Activations:
        """Is the layer from `[rows, actions * atoms]` to `[rows, actions]`. Backward, it adds to `outputs.delta`."""

    def target(self, atoms: Array, q: Array) -> Array:
        """Gives the samples of the return that a backup carries, `[rows, actions * samples]`."""
        return q

    @abstractmethod
    def loss(self, program: Program, taken: Activations, next_value: Array, rows: LossRows, error: str) -> None:
        """Writes the slopes of the mean loss to `taken.delta`. `next_value` is `[entries, samples]`."""


@inlined
def backup(rows: LossRows, entry: int, next_value: Any) -> Any:
    return rows.reward[entry] + rows.discount[entry] * next_value


@inlined
def share_of_each(is_valid: Array) -> Any:
    """Gives the weight of a valid entry in the mean over all valid ones."""
    count = 0
    for index in range(len(is_valid)):
        count += is_valid[index]
    return np.float32(1 / count if count else 1)


@inlined
def add_means(rows: LossRows, loss: float, q: float) -> None:
    rows.sums[0] += loss
    rows.sums[1] += q * rows.value_unit[0]
