"""`evaluate`, `collect` and `check`, which play an environment without training."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rlrun.api.listeners import pass_on_warnings
from rlrun.config.changes import (
    ESTIMATE_MAY_CHANGE,
    EVAL_MAY_CHANGE,
    refuse_overrides_outside,
)
from rlrun.config.convert import convert
from rlrun.config.resolve import resolve
from rlrun.config.schema import Config, DataConfig, EvalConfig
from rlrun.config.settings import ConfigLike, Overrides, Settings
from rlrun.errors import ConfigError, UserError
from rlrun.policy.skill import checked_skill
from rlrun.records import (
    CheckResult,
    CollectResult,
    EstimateResult,
    Listener,
    Notice,
)
from rlrun.store.run_folder import PathLike, RunFolder, find_weights, refuse_unless_empty
from rlrun.system.files import path_list
from rlrun.system.imports import importing

_ANOTHER_ENV = ("env.id", "env.factory", "env.command", "env.kwargs", "env.wrappers")


def evaluate(
    run: PathLike | None = None,
    overrides: Overrides = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    last: bool = False,
    skill: float = 1.0,
    render: bool = False,
    fps: float | None = None,
    video: PathLike | None = None,
    data: PathLike | Sequence[PathLike] | None = None,
    listener: Listener = pass_on_warnings,
) -> Any:
    """Play a run's best weights, or its last, on other episodes than those that chose them. Gives an `EvalResult`.

    With `data`, nothing is played: an `EstimateResult` says what they would earn, by those logged episodes.
    """
    folder = RunFolder.find(run)
    settings = Settings(folder.config, overrides)
    skill = checked_skill(skill, "--skill")
    if data is not None:
        if skill < 1:
            raise UserError("--data estimates the policy at full strength, so --skill cannot apply")
        if render or video or fps or episodes is not None:
            raise UserError("--data plays nothing, so --episodes, --render, --fps and --video cannot apply")
        if run is None:
            listener(Notice(f"estimating the latest run, {folder.path}"))
        return _estimate(settings, find_weights(folder.path, last), list(map(str, path_list(data))), seed, listener)
    settings.repeat_in_eval_env()
    config = resolve(settings)
    refuse_overrides_outside(settings, EVAL_MAY_CHANGE, "The other settings apply to training alone")
    weights = find_weights(folder.path, last)
    if episodes is None:
        is_watched = (render or video) and "eval.episodes" not in settings.overridden
        episodes = 1 if is_watched else config.eval.episodes or EvalConfig().episodes
    if episodes < 1:
        raise UserError(f"--episodes must be at least 1, got {episodes}")
    if fps is not None and not (0 < fps < 1e6 and (render or video)):
        raise UserError("--fps must be above 0, and needs --render or --video")
    if "env.ray" not in settings.overridden:  # The cluster that trained the run may be busy, or gone.
        config = replace(config, env=replace(config.env, ray=None))
    elif config.env.ray and (render or video or min(config.eval.num_envs, episodes) == 1):
        problem = "cannot apply: one episode at a time plays in this process; set eval.num_envs, and show no episodes"
        raise ConfigError("env.ray", problem, "override")
    if run is None:
        listener(Notice(f"evaluating the latest run, {folder.path}"))

    with importing():
        from rlrun.evaluation.run import Viewing, run_evaluation

    viewing = Viewing(render, fps, Path(video) if video else None)
    repeats_calls = not any(key.removeprefix("eval.").startswith(_ANOTHER_ENV) for key in settings.changed)
    seed = config.seed if seed is None else seed
    with settings.locating_errors():
        return run_evaluation(
            _with_own_seed(config, folder), weights, episodes, seed, viewing, listener, repeats_calls, skill
        )


def _estimate(
    settings: Settings, weights: Path, paths: list[str], seed: int | None, listener: Listener
) -> EstimateResult:
    """Reads the logs with the run's own `data` settings, if it has any."""
    refuse_overrides_outside(settings, ESTIMATE_MAY_CHANGE, "The other settings do not change an estimate")
    reading = settings.values.get("data") or {}
    config = resolve(settings if "path" in reading else Settings(settings.values, {"data": None}))
    with settings.locating_errors():
        data = convert(reading | {"path": paths}, DataConfig, "data")

    with importing():
        from rlrun.evaluation.estimates.run import run_estimate

    return run_estimate(config, weights, data, config.seed if seed is None else seed, listener)


def collect(
    run: PathLike | None = None,
    *,
    out: PathLike,
    episodes: int = 100,
    epsilon: float = 0.0,
    seed: int | None = None,
    last: bool = False,
    listener: Listener = pass_on_warnings,
) -> CollectResult:
    """Play a run's policy, and write its episodes into a new or empty folder in the format that `data` reads."""
    folder = RunFolder.find(run)
    if episodes < 1 or not 0 <= epsilon <= 1:
        raise UserError(f"--episodes must be at least 1 and --epsilon from 0 to 1, got {episodes} and {epsilon}")
    settings = Settings(
        folder.config, {"eval.epsilon": epsilon, "device": "cpu"} | ({} if seed is None else {"seed": seed})
    )
    config = resolve(settings)
    weights = find_weights(folder.path, last)
    refuse_unless_empty(out, advice="name a new one")
    if run is None:
        listener(Notice(f"collecting with the latest run, {folder.path}"))

    with importing():
        from rlrun.evaluation.collect import run_collection

    with settings.locating_errors():
        return run_collection(_with_own_seed(config, folder), weights, episodes, config.seed, Path(out), listener)


def check(config: ConfigLike, overrides: Overrides = None, *, listener: Listener = pass_on_warnings) -> CheckResult:
    """Play a config's environment at random for a few seconds, and train nothing. Faults go into `problems`."""
    resolved = resolve(settings := Settings(config, overrides))
    if resolved.is_offline:
        raise UserError(f"this config learns from logged episodes; check those with `rlrun inspect {resolved.name}`")

    with importing():
        from rlrun.evaluation.check import run_check

    return run_check(settings, listener)


def _with_own_seed(config: Config, folder: RunFolder) -> Config:
    """Restores the run's seed, from which the environment is built. An overridden seed changes only the episodes."""
    return replace(config, seed=resolve(Settings(folder.config)).seed)
