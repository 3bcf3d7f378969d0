"""The one place that knows which adapter serves a config."""

from rlrun.config.schema import EnvConfig
from rlrun.envs.atari import AtariLanes, inspect_atari
from rlrun.envs.each import EachLanes
from rlrun.envs.lanes import Lanes
from rlrun.envs.native import NativeLanes
from rlrun.envs.table import TableLanes
from rlrun.envs.task import Task, inspect_gymnasium


def inspect_task(config: EnvConfig) -> Task:
    return inspect_atari(config) if config.api == "atari" else inspect_gymnasium(config)


def open_lanes(task: Task, ticks: int, seed: int, stream: str, render_mode: str | None = None) -> Lanes:
    if task.config.api == "atari":
        return AtariLanes(task, ticks, seed, stream, render_mode)
    if task.config.stepping == "each":
        return EachLanes(task, ticks, seed, stream, render_mode)
    return (NativeLanes if task.config.stepping == "native" else TableLanes)(task, ticks, seed, stream)
