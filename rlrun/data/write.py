"""Writes one episode to a file, in the format that `read_dataset` reads."""

import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rlrun.data.files import is_gzipped
from rlrun.errors import RunError
from rlrun.records import Array
from rlrun.system.files import write_bytes


class Line(NamedTuple):
    """One step of an episode, which becomes one line of its file."""

    state: Array
    actions: Sequence[int]
    """The legal ids. With continuous controls there are none."""
    selected: int | Sequence[float]  # one of the ids in `actions`, or else the value of each axis
    reward: float
    done: bool


def write_episode(path: Path, lines: Sequence[Line], cut_at: tuple[Array, Sequence[int]] | None) -> None:
    """Writes the steps. `cut_at` is the state and the legal list at which the episode was cut off, if it was."""
    rows = [
        _state_fields(line.state, line.actions)
        | ({"Axes": line.selected} if isinstance(line.selected, Sequence) else {"SelectedAction": int(line.selected)})
        | {"Reward": float(line.reward), "Done": bool(line.done)}
        for line in lines
    ]
    if cut_at is not None:
        rows.append(_state_fields(*cut_at) | {"Truncated": True})
    for number, row in enumerate(rows, 1):
        if not (np.isfinite(row["State"]).all() and np.isfinite(row.get("Reward", 0))):  # JSON would get null.
            raise RunError(f"cannot write {path}: the state or the reward of step {number} is not finite")
    text = msgspec.json.Encoder().encode_lines(rows)
    write_bytes(path, gzip.compress(text) if is_gzipped(path) else text, sync=False)


def _state_fields(state: Array, actions: Sequence[int]) -> dict[str, Any]:
    listed = {"Actions": [int(action) for action in actions]} if len(actions) else {}
    return {"State": np.ravel(state).astype(np.float32).tolist(), **listed}
