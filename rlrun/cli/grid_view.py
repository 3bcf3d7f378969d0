"""A policy on its map: arrows, a heat map of values, and the moves taken."""

import numpy as np
from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.text import Text

from rlrun.records import GridPolicy

_LONGEST_WALK = 200
_COLD, _HOT = np.array([40, 50, 110]), np.array([250, 220, 70])
_ASCII = str.maketrans({"←": "<", "↓": "v", "→": ">", "↑": "^", "…": "..."})
_END_STYLES = {"H": "bold red", "G": "bold green"}


def grid_view(policy: GridPolicy, ascii_only: bool) -> RenderableType:
    symbols = _ASCII if ascii_only else {}
    values = policy.values[~np.isin(policy.cells, list(_END_STYLES))]
    decimals = int(np.clip(2 - np.floor(np.log10(np.abs(values).max() or 1)), 0, 2))
    width = max(len(f"{value:.{decimals}f}") for value in values) + 1
    arrows = Text.assemble(("policy", "bold"))
    heat = Text.assemble(("value, in shaped reward", "bold"))
    for (row, column), cell in np.ndenumerate(policy.cells):
        if column == 0:
            arrows.append("\n")
            heat.append("\n")
        if cell in _END_STYLES:
            arrows.append(f"{cell} ", _END_STYLES[cell])
            heat.append(f"{cell:^{width}}", _END_STYLES[cell])
            continue
        value = policy.values[row, column]
        warmth = (value - values.min()) / (np.ptp(values) or 1)
        red, green, blue = (_COLD + warmth * (_HOT - _COLD)).astype(int)
        arrows.append(f"{policy.arrows[row, column]} ".translate(symbols), "bold cyan" if cell == "S" else "")
        heat.append(
            f"{value:>{width}.{decimals}f}", f"{'black' if warmth > 0.5 else 'white'} on rgb({red},{green},{blue})"
        )
    walks = [
        f"actions ({len(walk)}): {' '.join(walk[:_LONGEST_WALK])}{' …' * (len(walk) > _LONGEST_WALK)}"
        for walk in policy.walks
    ]
    return Group(Columns([arrows, heat], padding=(0, 4)), *(Text(walk.translate(symbols)) for walk in walks))
