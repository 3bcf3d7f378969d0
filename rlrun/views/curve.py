"""Draws a run's learning curve. It uses Pillow, since Matplotlib takes longer to load than a short run takes."""

import math
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rlrun.records import SIDE_RETURNS, flattened, key_in

_BLUE, _ORANGE, _GREY, _LIGHT_GREY, _GRID = "#4c8fd0", "#d9541e", "#555555", "#aaaaaa", "#e6e6e6"
_SIDE_COLOURS = (_BLUE, _ORANGE, "#3a9a5c", "#8250df", "#9a6700", _GREY)
# All lengths are at twice the picture's size, which smooths the lines.
_WIDTH, _HEIGHT, _LEFT, _RIGHT = 1650, 1056, 170, 1590


class Line(NamedTuple):
    label: str
    colour: str
    dot_radius: int = 0


_RETURNS = {
    "return": Line("training, with exploration", _BLUE),
    "eval_return": Line("evaluation", _ORANGE, 7),
    "eval_estimated_return": Line("estimated, discounted", _ORANGE, 7),
    "start_value": Line("predicted start value", _BLUE, 4),
    "logged_return": Line("mean logged, discounted", _LIGHT_GREY),
    "best_logged_return": Line("best logged, discounted", _GREY),
}
_LOSSES = {"loss": Line("", _GREY)}
_ERRORS = {"td_error": Line("training", _GREY, 4), "held_out_td_error": Line("held out", _BLUE, 4)}


def draw_curve(rows: list[dict[str, Any]], title: str, path: Path) -> None:
    """Writes a PNG of the returns and the loss in `rows`, which are the rows of metrics.jsonl."""
    picture = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    pen = ImageDraw.Draw(picture)
    pen.font = ImageFont.load_default(28)
    pen.text((_LEFT, 16), title.partition("\n")[0][:200], "black", ImageFont.load_default(36))
    is_offline = any("epsilon" not in row for row in rows)
    last_step = max((row["step"] for row in rows), default=0) or 1
    returns = _lines_of_sides(rows) or _RETURNS
    _draw_panel(pen, list(map(flattened, rows)), returns, "return" if is_offline else "raw return", last_step, 120, 650)
    _draw_panel(pen, rows, *((_ERRORS, "TD error") if is_offline else (_LOSSES, "loss")), last_step, 730, 940)
    for step in ticks(0, last_step, 8):
        pen.text((np.interp(step, (0, last_step), (_LEFT, _RIGHT)), 952), f"{step:,.12g}", "black", anchor="ma")
    pen.text(((_LEFT + _RIGHT) / 2, 1000), "updates" if is_offline else "environment steps", "black", anchor="ma")
    picture.reduce(2).save(path, "png")


def _lines_of_sides(rows: list[dict[str, Any]]) -> dict[str, Line]:
    """With `env.sides`, each side's returns take the place of their sum."""
    lines = {}
    sides = dict.fromkeys(side for row in rows for side in row.get(SIDE_RETURNS, ()))
    for side, colour in zip(sides, cycle(_SIDE_COLOURS)):
        label = side.partition("\n")[0][:40]
        lines[key_in(SIDE_RETURNS, side)] = Line(label, colour)
        lines[key_in(f"eval_{SIDE_RETURNS}", side)] = Line("with dots: evaluation", colour, 7)
    return lines


def ticks(low: float, high: float, most: int) -> list[float]:
    """Gives the round numbers from `low` to `high`, which have at most `most` gaps between them."""
    power = 10 ** math.floor(math.log10((high - low) / most))
    gap = next(factor * power for factor in (1, 2, 5, 10) if factor * power * most >= high - low)
    return [gap * count for count in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


def _draw_panel(
    pen: Any, rows: list[dict[str, Any]], lines: dict[str, Line], quantity: str, last_step: int, top: int, bottom: int
) -> None:
    """Draws the grid and the lines, with the quantity's name and the legend above them."""
    known = {key: [(row["step"], row[key]) for row in rows if row.get(key) is not None] for key in lines}
    series = {lines[key]: np.array(points, float) for key, points in known.items() if points}
    values = [value for points in series.values() for value in points[:, 1].tolist() if math.isfinite(value)] or [0]
    margin = max(max(values) - min(values), 1e-4 * abs(values[0])) / 20 or 1
    low, high = min(values) - margin, max(values) + margin
    for step in ticks(0, last_step, 8):
        x = np.interp(step, (0, last_step), (_LEFT, _RIGHT))
        pen.line((x, top, x, bottom), _GRID, 2)
    for value in ticks(low, high, (bottom - top) // 60 + 2):
        y = np.interp(value, (low, high), (bottom, top))
        pen.line((_LEFT, y, _RIGHT, y), _GRID, 2)
        pen.text((_LEFT - 12, y), f"{value:.6g}", "black", anchor="rm")
    pen.line((_LEFT, top, _LEFT, bottom, _RIGHT, bottom), "black", 2)
    pen.text((_LEFT - 12, top - 16), quantity, "black", anchor="rs")
    legend_x = _LEFT + 16
    for line, points in series.items():
        steps, own = points[np.isfinite(points[:, 1])].T
        xs, ys = np.interp(steps, (0, last_step), (_LEFT, _RIGHT)), np.interp(own, (low, high), (bottom, top))
        places = list(zip(xs.tolist(), ys.tolist(), strict=True))
        pen.line(places, line.colour, 4)
        radius = line.dot_radius or 2
        for x, y in places:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), line.colour)
        pen.text((legend_x, top - 16), line.label, line.colour, anchor="ls")
        legend_x += pen.textlength(line.label) + 40
