"""What the report's template shows of a study's search."""

from pathlib import Path
from typing import Any

from rlrun.experiments.settings import shown
from rlrun.experiments.tuning.importance import FEWEST_TRIALS, importance
from rlrun.experiments.tuning.search import Axis, Choices
from rlrun.experiments.tuning.study import Study


def search_part(path: Path, study: Study) -> dict[str, Any]:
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
