"""Arrays, and the saved state that is made of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
StateDict = dict[str, Any]
"""What `state_dict()` returns and `load_state_dict()` takes: nested dicts of arrays and JSON values."""


@dataclass(frozen=True)
class DiskArray:
    """An array of a `StateDict` that is left in its file, since it may not fit in memory twice."""

    path: Path
    offset: int
    shape: tuple[int, ...]

    def read_into(self, place: Array) -> None:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            if file.readinto(place.reshape(-1).view(np.uint8).data) != place.nbytes:
                raise EOFError(f"{self.path} has been cut short")
