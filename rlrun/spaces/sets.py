"""Sets: the parts of an observation whose rows have no order, and whose number may change."""

import math
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from rlrun.records import Array

MAX_ROWS = 4096


class Rows(Struct, frozen=True):
    """Says that a part is a set. The part's `shape` then begins with the most rows that it has room for.

    It is stored as a flag for each row, which is 1 if that row is present, and then the rows. All rows of a Sequence
    are present, which comes as one array or as a tuple. In a Box, rows of zeros are absent.
    """

    form: Literal["box", "array", "tuple"]
    is_picked: bool = False  # Action i picks row i.

    def write(self, given: Any, shape: tuple[int, ...], stored: Array, name: str) -> None:
        value = np.asarray(given, np.float32)
        room, features = shape[0], math.prod(shape[1:])
        count = len(value) if value.ndim else 1
        if value.size != count * features or (count and value.ndim < 2 and features > 1):
            raise ValueError(f"{name} has shape {value.shape}, and its space says rows of shape {shape[1:]}")
        if count > room:
            raise ValueError(f"{name} has {count:,} rows, and {self._limit(room)}")
        stored[...] = 0
        stored[:count] = value.reshape(count, features).any(axis=1) if self.form == "box" else 1
        stored[room : room + value.size] = value.reshape(-1)

    def read(self, stored: Array, shape: tuple[int, ...], dtype: str) -> Any:
        rows = stored[shape[0] :].astype(dtype).reshape(shape)
        if self.form == "box":
            return rows
        present = rows[stored[: shape[0]] != 0]
        return present if self.form == "array" else tuple(present)

    def _limit(self, room: int) -> str:
        if self.form == "box":
            return f"its space says {room:,}"
        if self.is_picked:
            return f"the action space has only {room:,} actions to pick them"
        if room < MAX_ROWS:
            return (
                f"this run stores up to {room:,}; raise network.max_rows in a new run, which train.init_from can start"
            )
        return f"the limit is {room:,}"
