"""Finds run folders, reads their configs, summaries and final evaluations, and writes the last of these."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import msgspec

from rlrun import api
from rlrun.config.resolve import eval_env, resolve
from rlrun.config.schema import Config
from rlrun.config.settings import Overrides, Settings
from rlrun.errors import RunError, UserError
from rlrun.experiments.pruning import Curve
from rlrun.records import SIDE_RETURNS, EstimateResult, EvalResult, Finding, Listener, flattened
from rlrun.store.logger import read_metrics
from rlrun.store.run_folder import RunFolder
from rlrun.system.files import write_text

SUMMARY = "summary.json"
FINAL = "final.json"
T = TypeVar("T")


@dataclass(frozen=True)
class SharedFinding(Finding):
    """A finding of one or more seeds of the same settings. The text is the first seed's."""

    seeds: list[int]


class Final(msgspec.Struct, frozen=True):
    """The contents of final.json: the evaluation by which a sweep ranks the run."""

    value: float
    steps: int  # The run's step count when it was evaluated.
    episodes_asked: int | None
    evaluation: dict[str, Any]

    @property
    def info(self) -> dict[str, float]:
        return info_of(self.evaluation)


def find_folders(root: Path, is_wanted: Callable[[Path], bool]) -> Iterator[Path]:
    """Yields the outermost wanted folders at or below `root`. It follows links, and skips hidden folders."""
    seen = set()
    waiting = [root]
    while waiting:
        folder = waiting.pop()
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        with suppress(PermissionError):
            if is_wanted(folder):
                yield folder
            else:
                waiting += sorted(filter(Path.is_dir, folder.glob("[!.]*")), reverse=True)


def info_of(evaluation: dict[str, Any]) -> dict[str, float]:
    """Gives `success`, the keys of `log.info` and each side's return, where an evaluation has them."""
    found = {"success": evaluation.get("success_rate"), **(evaluation.get("info") or {})}
    found |= flattened({SIDE_RETURNS: evaluation.get(SIDE_RETURNS) or {}})
    return {name: value for name, value in found.items() if value is not None}


def mean_info(infos: list[dict[str, float]]) -> dict[str, float]:
    """Averages each key over the runs that have it. A run without `success` counts as 0 there."""
    names = dict.fromkeys(name for info in infos for name in info)
    return {name: fmean(one.get(name, 0) for one in infos if name in one or name == "success") for name in names}


def value_of(result: EvalResult | EstimateResult, metric: str = "return") -> float:
    if (value := result.value(metric)) is None:
        raise RunError(f"eval.metric: no episode of the final evaluation had {metric!r} in the info of its last step")
    return value


def final_evaluation(
    run: Path, overrides: Overrides, episodes: int | None, listener: Listener
) -> EvalResult | EstimateResult:
    """Evaluates a run. An offline run with no environment and no scorer gets an estimate from its own logs."""
    config = config_of(run)
    judging: Any = {"data": config.data.paths} if config.data and config.is_estimated else {"episodes": episodes}
    result: EvalResult | EstimateResult = api.evaluate(run, overrides, listener=listener, **judging)
    return result


def measure_of(config: Config) -> str:
    """Names what a run's final figure measures. Only figures of the same measure are comparable."""
    if config.eval.scorer:
        return f"score by {config.eval.scorer}"
    if config.is_estimated:
        return f"estimated return, from logged episodes alone and discounted by {config.algorithm.gamma:g}"
    if not config.has_env:
        return "logged episodes without an evaluation"
    opponent = (
        "random (or with itself, if all are paid alike)" if config.eval.opponent == "auto" else config.eval.opponent
    )
    against = f" against {opponent}" * config.env.takes_turns
    return f"{config.eval.metric} on {eval_env(config).name}{against or _against_sides(config)}"


def _against_sides(config: Config) -> str:
    """Names each side that learns, with the players that it is judged against."""
    played_by = eval_env(config).played_by
    each = [
        f" as {side} against "
        + " and ".join(played_by.get(other) or "random" for other in config.env.sides if other != side)
        for side in config.env.learning_sides
    ]
    return ", plus".join(each)


def config_of(run: Path) -> Config:
    return resolve(Settings(RunFolder(run).config))


def summary_of(run: Path) -> dict[str, Any]:
    """The summary is empty until the run's first command ends."""
    return read_json(run / SUMMARY, dict) or {}


def shared_findings(summaries: Mapping[int, dict[str, Any]]) -> list[SharedFinding]:
    """Joins the diagnoses in the summaries of several seeds."""
    shared: dict[str, SharedFinding] = {}
    for seed, summary in summaries.items():
        for one in summary.get("diagnosis", ()):
            shared.setdefault(one["code"], SharedFinding(one["code"], one["text"], [])).seeds.append(seed)
    return list(shared.values())


def is_trained(run: Path) -> bool:
    return bool(summary_of(run).get("stopped", "signal") != "signal")


def was_pruned(run: Path) -> bool:
    return bool(summary_of(run).get("stopped") == "pruned")


def evaluations_in(rows: Sequence[dict[str, Any]], metric: str) -> Curve:
    """Returns the evaluations in the rows of a metrics.jsonl, without those before the first update."""
    return {row["step"]: row[f"eval_{metric}"] for row in rows if f"eval_{metric}" in row and row["updates"]}


def evaluations_of(run: Path) -> Curve:
    return evaluations_in(read_metrics(run / "metrics.jsonl"), config_of(run).metric)


def final_of(run: Path) -> Final | None:
    """Returns None if the run has no final evaluation, or was trained further since."""
    final = read_json(run / FINAL, Final)
    return final if final and final.steps == summary_of(run).get("steps") else None


def save_final(run: Path, result: EvalResult | EstimateResult, episodes_asked: int | None) -> None:
    # Paths are left out, since moving the folder would make them wrong.
    evaluation = {key: value for key, value in asdict(result).items() if key not in ("run", "weights", "video")}
    final = Final(value_of(result, config_of(run).eval.metric), summary_of(run)["steps"], episodes_asked, evaluation)
    write_text(run / FINAL, json.dumps(msgspec.to_builtins(final), indent=2) + "\n")


def read_json(path: Path, kind: type[T], advice: str = "delete it, and resuming writes it again") -> T | None:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise UserError(f"{path}: cannot be read ({error}); {advice}") from None
