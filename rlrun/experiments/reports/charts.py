"""Draws learning curves over seeds as SVG. The legend is in the page, so the pictures hold none of the user's text."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlrun.experiments.reports.entries import Run
from rlrun.experiments.statistics import interquartile_mean
from rlrun.records import Array

POINTS = 120
_TEXT_COLOUR = "#59636e"
_GRID_COLOUR = "#d8dee4"


class Line(NamedTuple):
    x: Array
    middle: Array
    band: tuple[Array, Array] | None  # The lowest and the highest seed.


def curve_of(runs: Sequence[Run], x_key: str, y_key: str) -> Line | None:
    """Combines the finished runs, extending each by its last value.

    If none is finished, it combines the others up to the point that all of them have reached.
    """
    finished = [run for run in runs if run.is_finished]
    series = [
        [(row[x_key], row[y_key]) for row in run.rows if x_key in row and y_key in row] for run in finished or runs
    ]
    lines = [np.array(points, float).T for points in series if points]
    if not lines:
        return None
    start = max(x[0] for x, _ in lines)
    end = (max if finished else min)(x[-1] for x, _ in lines)
    grid = np.unique(np.concatenate([x for x, _ in lines]).clip(min(start, end), end))
    if len(grid) > POINTS:
        grid = np.linspace(grid[0], grid[-1], POINTS)
    values = np.array([np.interp(grid, x, y) for x, y in lines])
    return Line(grid, interquartile_mean(values), (values.min(0), values.max(0)) if len(lines) > 1 else None)


def draw(curves: Sequence[tuple[Line, str]], x_label: str, is_logarithmic: bool) -> bytes:
    """Each curve comes with its colour, and the first is drawn on top."""
    figure = Figure(figsize=(5.6, 3.2), layout="constrained")
    axes = figure.subplots()
    for curve, colour in reversed(curves):
        if curve.band:
            axes.fill_between(curve.x, *curve.band, color=colour, alpha=0.16, linewidth=0)
        axes.plot(curve.x, curve.middle, color=colour, linewidth=1.7, marker="o" if len(curve.x) == 1 else "")
    if is_logarithmic and all(curve.middle.max() > 0 for curve, _ in curves):
        axes.set_yscale("log")
    axes.set_xlabel(x_label, color=_TEXT_COLOUR)
    axes.set_xlim(left=0)
    if axes.get_xlim()[1] >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(color=_GRID_COLOUR, linewidth=0.6)
    axes.set_axisbelow(True)
    axes.tick_params(which="both", length=0, labelcolor=_TEXT_COLOUR, labelsize=9)
    axes.spines[:].set_visible(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return picture.getvalue()
