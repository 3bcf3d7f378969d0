"""What a run folder says of itself: whether it is finished, and its final evaluation."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from rlrun.config.resolve import resolve
from rlrun.config.schema import Config
from rlrun.config.source import Source
from rlrun.errors import UserError
from rlrun.files import write_text
from rlrun.records import EvalResult
from rlrun.store.run_folder import RunFolder

SUMMARY, FINAL = "summary.json", "final.json"


class Final(msgspec.Struct, frozen=True):
    value: float
    steps: int  # the run's, when it was evaluated
    episodes_asked: int | None
    evaluation: dict[str, Any]


def value_of(result: EvalResult) -> float:
    return next(value for value in (result.score, result.exact_return, result.mean_return) if value is not None)


def config_of(run: Path) -> Config:
    return resolve(Source(RunFolder(run).config))


def summary_of(run: Path) -> dict[str, Any]:
    """Empty until the first command ends."""
    summary: dict[str, Any] = _read(run / SUMMARY, dict) or {}
    return summary


def is_trained(run: Path) -> bool:
    return bool(summary_of(run).get("stopped", "signal") != "signal")


def final_of(run: Path) -> Final | None:
    """None too where the run was trained further since."""
    final: Final | None = _read(run / FINAL, Final)
    return final if final and final.steps == summary_of(run).get("steps") else None


def save_final(run: Path, result: EvalResult, episodes_asked: int | None) -> None:
    # Without its paths, which a move would make wrong.
    evaluation = {key: value for key, value in asdict(result).items() if key not in ("run", "weights", "video")}
    final = Final(value_of(result), summary_of(run)["steps"], episodes_asked, evaluation)
    write_text(run / FINAL, json.dumps(msgspec.to_builtins(final), indent=2) + "\n")


def _read(path: Path, kind: type) -> Any:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise UserError(f"{path}: cannot be read ({error}); delete it, and resuming writes it again") from None
