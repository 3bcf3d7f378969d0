"""Draws a run's learning curve."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

_BLUE, _ORANGE, _GREY = "#4c8fd0", "#d9541e", "#555555"
_RETURNS = {
    "return": ("training, with exploration", "-", _BLUE),
    "eval_return": ("evaluation", "o-", _ORANGE),
    "eval_estimated_return": ("estimated, discounted", "o--", _ORANGE),
    "start_value": ("predicted start value", ".-", _BLUE),
    "logged_return": ("mean logged, discounted", ":", _GREY),
    "best_logged_return": ("best logged, discounted", "--", _GREY),
}
_LOSSES = {"loss": ("", "-", _GREY)}
_ERRORS = {"td_error": ("training", ".-", _GREY), "held_out_td_error": ("held out", ".-", _BLUE)}


def draw_curve(rows: list[dict[str, Any]], title: str, path: Path) -> None:
    """Writes a PNG of the returns and the loss in `rows`, which are the rows of metrics.jsonl."""

    figure = Figure(figsize=(7.5, 4.8), dpi=110)
    returns, losses = figure.subplots(2, sharex=True, height_ratios=(5, 2))
    figure.subplots_adjust(left=0.12, right=0.97, top=0.92, bottom=0.11, hspace=0.1)
    returns.set_title(title, loc="left", parse_math=False)
    is_offline = any("epsilon" not in row for row in rows)
    for axes, lines, quantity in (
        (returns, _RETURNS, "return" if is_offline else "raw return"),
        (losses, _ERRORS, "TD error") if is_offline else (losses, _LOSSES, "loss"),
    ):
        for key, (label, style, colour) in lines.items():
            if points := [(row["step"], row[key]) for row in rows if key in row]:
                axes.plot(*zip(*points, strict=True), style, color=colour, linewidth=1.3, markersize=4, label=label)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False)
        axes.set_ylabel(quantity)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    losses.set_xlabel("updates" if is_offline else "environment steps")
    losses.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.savefig(path, format="png")
