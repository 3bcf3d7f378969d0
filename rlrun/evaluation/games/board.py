"""Draws a player's observation as text, for a game that cannot draw itself."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.records import Array
from rlrun.spaces.actions import MASK_KEY

_MARKS = "XO"


def drawn(obs: Any, actions: list[Any], legal: Array | None) -> str:
    """Two planes of 0 and 1, as PettingZoo's boards have, become X for the player's own pieces and O for the other's.

    Where there is an action for each square or for each column, the legal ones are written in.
    """
    if isinstance(obs, Mapping):
        entries = {name: entry for name, entry in obs.items() if name != MASK_KEY}
        texts = {name: drawn(entry, actions, legal) for name, entry in entries.items()}
        return "\n".join(f"{name}:\n" * (len(texts) > 1) + text for name, text in texts.items())
    if not (isinstance(obs, np.ndarray) and obs.ndim == 3 and obs.shape[2] == 2 and np.isin(obs, (0, 1)).all()):
        return str(obs)
    rows, columns, _ = obs.shape
    labels = [str(action) if legal is not None and legal[index] else "." for index, action in enumerate(actions)]
    empty = np.reshape(labels, (rows, columns)) if len(labels) == rows * columns else "."
    cells = np.where(obs[..., 0], _MARKS[0], np.where(obs[..., 1], _MARKS[1], empty)).tolist()
    cells += [labels] * (len(labels) == columns and legal is not None)
    width = max(len(cell) for row in cells for cell in row)
    return "\n".join([*(" ".join(cell.rjust(width) for cell in row) for row in cells), f"You are {_MARKS[0]}."])
