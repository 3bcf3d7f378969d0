"""The learning curve."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter


def draw_curve(rows: list[dict[str, Any]], title: str, path: Path) -> None:
    def series(key: str) -> tuple[list[float], list[float]]:
        return [row["step"] for row in rows if key in row], [row[key] for row in rows if key in row]

    figure = Figure(figsize=(7.5, 4.8), dpi=110)
    returns, losses = figure.subplots(2, sharex=True, height_ratios=(5, 2))
    figure.subplots_adjust(left=0.12, right=0.97, top=0.92, bottom=0.11, hspace=0.1)
    returns.set_title(title, loc="left", parse_math=False)
    returns.plot(*series("return"), color="#4c8fd0", linewidth=1.2, label="training, with exploration")
    returns.plot(*series("eval_return"), "o-", color="#d9541e", linewidth=1.5, markersize=4, label="evaluation")
    returns.legend(frameon=False)
    losses.plot(*series("loss"), color="#555555", linewidth=1.2)
    losses.set_xlabel("environment steps")
    losses.xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes, label in ((returns, "raw return"), (losses, "loss")):
        axes.set_ylabel(label)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, format="png")
