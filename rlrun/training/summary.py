"""The result of a `train` or `resume` command, with summary.json and curve.png."""

import json
import platform
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from typing import Literal

import msgspec

from rlrun.config.schema import Config
from rlrun.records import TrainResult
from rlrun.store.origin import Origin
from rlrun.store.run_folder import RunFolder
from rlrun.system.files import replacing, write_text
from rlrun.training.agent import Agent
from rlrun.training.trainer import Trainer
from rlrun.views.curve import draw_curve


def summarize(trainer: Trainer, folder: RunFolder, stopped: str, origin: Origin) -> TrainResult:
    result = _result_of(trainer, folder, stopped)
    summary = asdict(result) | msgspec.to_builtins(origin)
    summary["versions"] = _versions()
    write_text(folder.summary, json.dumps(summary, indent=2) + "\n")
    trainer.progress.run()

    with replacing(folder.path / "curve.png") as path:
        draw_curve(trainer.log.rows, trainer.agent.config.name, path)
    return result


def device_name(agent: Agent) -> str:
    """Gives the device as the key `device` would: `cuda`, unless the config names the card's number."""
    return agent.learner.network.device.type if agent.config.device == "auto" else agent.config.device


@cache
def _versions() -> dict[str, str]:
    packages = ("rlrun", "torch", "numpy", "numba", "scipy", "gymnasium")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def _result_of(trainer: Trainer, folder: RunFolder, stopped: str) -> TrainResult:
    agent, best = trainer.agent, trainer.best
    config = agent.config
    steps = agent.counters.steps
    seconds = trainer.clock.seconds
    has_last = best.last_step == steps
    return TrainResult(
        run=str(folder.as_given),
        steps=steps,
        updates=agent.learner.updates,
        episodes=agent.counters.episodes,
        seconds=seconds,
        steps_per_second=steps / seconds,
        timing=dict(trainer.clock.spent),
        device=device_name(agent),
        backend=agent.learner.name,
        stopped=stopped,
        exact_resume=agent.is_exact,
        best_return=best.best_return,
        best_step=best.best_step,
        last_return=best.last_return if has_last else None,
        best_error=best.best_error,
        last_error=best.last_error if has_last else None,
        best_episodes=best.best_episodes,
        last_episodes=best.last_episodes if has_last else None,
        validation=(trainer.validation.latest or None) if trainer.validation else None,
        metric=config.metric if trainer.estimate else config.eval.metric,
        best_metric=best.best_metric,
        diagnosis=trainer.diagnosis.findings(stopped),
        source=_kind_of_source(config),
        side_returns=best.side_returns,
        exploitability=best.best_exploitability,
    )


def _kind_of_source(config: Config) -> Literal["environment", "turn-based", "live", "logs"]:
    if config.is_offline:
        return "logs"
    if config.env.is_live:
        return "live"
    return "turn-based" if config.env.takes_turns else "environment"
