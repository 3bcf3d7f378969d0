"""Reads a run folder's config, summary and final evaluation, and writes the last of these."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rlrun.config.resolve import eval_env, resolve
from rlrun.config.schema import Config
from rlrun.config.source import Source
from rlrun.errors import UserError
from rlrun.files import write_text
from rlrun.records import EvalResult
from rlrun.store.run_folder import RunFolder

SUMMARY, FINAL = "summary.json", "final.json"
T = TypeVar("T")


class Final(msgspec.Struct, frozen=True):
    """The contents of final.json: the evaluation by which a sweep ranks the run."""

    value: float
    steps: int  # The run's step count when it was evaluated.
    episodes_asked: int | None
    evaluation: dict[str, Any]


def value_of(result: EvalResult) -> float:
    return next(value for value in (result.score, result.exact_return, result.mean_return) if value is not None)


def measure_of(config: Config) -> str:
    """Names what a run's final figure measures. Figures compare only where this is the same."""
    if config.eval.scorer:
        return f"score by {config.eval.scorer}"
    return f"return on {eval_env(config).name}" if config.has_env else "logged episodes without an evaluation"


def config_of(run: Path) -> Config:
    return resolve(Source(RunFolder(run).config))


def summary_of(run: Path) -> dict[str, Any]:
    """The summary is empty until the run's first command ends."""
    return _read(run / SUMMARY, dict) or {}


def is_trained(run: Path) -> bool:
    return bool(summary_of(run).get("stopped", "signal") != "signal")


def final_of(run: Path) -> Final | None:
    """Returns None if the run has no final evaluation, or was trained further since."""
    final = _read(run / FINAL, Final)
    return final if final and final.steps == summary_of(run).get("steps") else None


def save_final(run: Path, result: EvalResult, episodes_asked: int | None) -> None:
    # Paths are left out, since moving the folder would make them wrong.
    evaluation = {key: value for key, value in asdict(result).items() if key not in ("run", "weights", "video")}
    final = Final(value_of(result), summary_of(run)["steps"], episodes_asked, evaluation)
    write_text(run / FINAL, json.dumps(msgspec.to_builtins(final), indent=2) + "\n")


def _read(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise UserError(f"{path}: cannot be read ({error}); delete it, and resuming writes it again") from None
