"""Fills the report's HTML template."""

from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlrun.experiments.reports.charts import curve_of, draw
from rlrun.experiments.reports.entries import Entry, Run
from rlrun.experiments.settings import differing, shown
from rlrun.experiments.statistics import Standing, verdict
from rlrun.experiments.tuning.importance import FEWEST_TRIALS, importance
from rlrun.experiments.tuning.search import Axis, Choices
from rlrun.experiments.tuning.study import Study
from rlrun.records import SIDE_RETURNS, key_in

COLOURS = ("#0969da", "#e16f24", "#1a7f37", "#cf222e", "#8250df", "#1b9aaa", "#bf3989", "#9a6700")
LOW_RANK_COLOUR = "#afb8c1"
_TIME_COLOURS = ("#2f6f9f", "#4ba3c7", "#5aa584", "#d68f2a", "#c8553d", "#8d6a9f", "#588157", "#7f5539")
_QUANTITIES = {
    "eval_return": "Evaluation return",
    "eval_estimated_return": "Estimated return, from logged episodes alone",
    "rating": "Elo rating of the checkpoints, with random play at 0",
    "return": "Training return, with exploration",
    "loss": "Loss",
}
_AXES = {"step": "steps", "seconds": "seconds"}


class Comparison(NamedTuple):
    """The entries whose figures measure the same thing, in the order of their ranks."""

    measure: str
    ranked: Sequence[tuple[Entry, Standing]]
    best: Run
    gif: bytes | None  # An episode of the run `best`.


@dataclass(frozen=True)
class _Row:
    rank: int
    colour: str
    entry: Entry
    standing: Standing
    seconds: float | None  # The mean duration of the entry's runs.
    shares: dict[str, float]


def render(sources: Sequence[Path], comparisons: Sequence[Comparison], studies: dict[Path, Study]) -> str:
    """Returns the page as HTML, with a part for each comparison and each study."""
    templates = Environment(
        loader=PackageLoader("rlrun.experiments.reports", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["figure"] = "{:.4g}".format
    templates.filters["position"] = _position
    title = ", ".join(source.resolve().name for source in sources)
    parts = list(map(_part, comparisons))
    searches = [_search_part(path, study) for path, study in studies.items()]
    return templates.get_template("report.html").render(title=title, parts=parts, searches=searches)


def _part(comparison: Comparison) -> dict[str, Any]:
    rows = [
        _Row(rank, COLOURS[rank - 1] if rank <= len(COLOURS) else LOW_RANK_COLOUR, entry, standing, *time_spent(entry))
        for rank, (entry, standing) in enumerate(comparison.ranked, 1)
    ]
    values = [value for row in rows for value in (*row.entry.values, *(row.standing.ci or ()))]
    activities = dict.fromkeys(name for row in rows for name in row.shares if name != "other")
    time_colours = {name: _TIME_COLOURS[index % len(_TIME_COLOURS)] for index, name in enumerate(activities)}
    return {
        "measure": comparison.measure,
        "tasks": list(dict.fromkeys(row.entry.config.env.name or "logged episodes" for row in rows)),
        "runs": sum(len(row.entry.runs) for row in rows),
        "scale": (min(values), max(values)) if len(set(values)) > 1 else (),
        "rows": rows,
        "info_names": list(dict.fromkeys(name for row in rows for name in row.entry.info)),
        "verdict": verdict([row.standing.ci for row in rows], [len(row.entry.values) for row in rows]),
        "charts": _charts(rows),
        "settings": differing([row.entry.config for row in rows]),
        "time_colours": time_colours | {"other": LOW_RANK_COLOUR},
        "animation": comparison.gif and {"run": comparison.best, "uri": _data_uri("gif", comparison.gif)},
    }


def _search_part(path: Path, study: Study) -> dict[str, Any]:
    ended = study.ranked()
    explained = importance(study)
    heights = [(rank - 0.5) / len(ended) for rank in study.ranks()]
    settings = [
        {
            "key": key,
            "explained": explained.get(key),
            "ticks": _ticks(axis),
            "dots": [(trial, axis.share_of(trial.overrides[key]), y) for trial, y in zip(ended, heights, strict=True)],
        }
        for key, axis in ((key, study.search[key]) for key in explained or study.search)
    ]
    trials = [*ended, *(trial for trial in study.trials if trial.state == "running")]
    return {
        "path": path,
        "winner": next(iter(study.finalists), None),
        "search": study.search,
        "settings": settings,
        "fewest_trials": FEWEST_TRIALS,
        "rows": [(trial, [shown(trial.overrides[key]) for key in study.search]) for trial in trials],
    }


def _ticks(axis: Axis) -> list[tuple[float, str]]:
    values = axis.values if isinstance(axis, Choices) else [axis.at(share) for share in (0, 0.5, 1)]
    return [(axis.share_of(value), shown(value)) for value in values]


def _position(value: float, scale: tuple[float, ...]) -> str:
    return f"{(value - scale[0]) / (scale[1] - scale[0]) if scale else 0.5:.2%}"


def time_spent(entry: Entry) -> tuple[float | None, dict[str, float]]:
    """Returns the runs' mean duration in seconds, and each activity's share of them."""
    summaries = [run.summary for run in entry.runs if run.summary.get("seconds")]
    if not summaries:
        return None, {}
    total = sum(summary["seconds"] for summary in summaries)
    spent: Counter[str] = Counter()
    for summary in summaries:
        spent.update(summary.get("timing", {}))
    shares = {name: seconds / total for name, seconds in spent.items()}
    return total / len(summaries), shares | {"other": max(1 - sum(shares.values()), 0)}


def _charts(rows: list[_Row]) -> list[dict[str, Any]]:
    charts = []
    names = ("success", *(key for row in rows for key in row.entry.config.log.info))
    phases = {"eval_": "evaluation", "": "training"}
    from_info = {prefix + name: f"{name} in {phase}" for name in names for prefix, phase in phases.items()}
    sides = dict.fromkeys(side for row in rows for side in row.entry.config.env.sides)
    of_sides = {
        key_in(prefix + SIDE_RETURNS, side): f"Return of {side} in {phase}"
        for side in sides
        for prefix, phase in phases.items()
    }
    for y_key, title in (_QUANTITIES | of_sides | from_info).items():
        for x_key, x_label in _AXES.items():
            if curves := [(curve, row.colour) for row in rows if (curve := curve_of(row.entry.runs, x_key, y_key))]:
                svg = draw(curves, x_label, is_logarithmic=y_key == "loss")
                charts.append({"title": title, "by": x_label, "uri": _data_uri("svg+xml", svg)})
    return charts


def _data_uri(kind: str, picture: bytes) -> str:
    return f"data:image/{kind};base64,{b64encode(picture).decode()}"
