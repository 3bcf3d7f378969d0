"""A fast DQN trainer. Importing it is cheap: torch loads when a function needs it."""

from typing import Any

from rlrun.api import check, collect, evaluate, export, load, match, play
from rlrun.cli.progress import resume, train
from rlrun.data.describe import inspect
from rlrun.errors import ConfigError, Interrupted, RlrunError, RunError, UserError
from rlrun.experiments import report, runs, sweep, tune
from rlrun.records import EstimateResult, EvalResult, TrainResult
from rlrun.training.callback import Callback

__all__ = [
    "Callback",
    "CompiledEnv",
    "ConfigError",
    "EstimateResult",
    "EvalResult",
    "Interrupted",
    "RlrunError",
    "RunError",
    "TrainResult",
    "UserError",
    "check",
    "collect",
    "evaluate",
    "export",
    "inspect",
    "load",
    "match",
    "play",
    "report",
    "resume",
    "runs",
    "sweep",
    "train",
    "tune",
    "uniform",
]


def __getattr__(name: str) -> Any:
    """Loads Gymnasium and Numba only for those who write a compiled environment."""
    if name not in ("CompiledEnv", "uniform"):
        raise AttributeError(f"module 'rlrun' has no attribute {name!r}")
    from rlrun.envs.compiled import env

    return getattr(env, name)
