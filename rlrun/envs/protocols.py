"""The one place that knows which adapter serves a config."""

from functools import partial

from rlrun.config.schema import EnvConfig
from rlrun.envs.atari import AtariLanes, inspect_atari
from rlrun.envs.each import EachLanes
from rlrun.envs.lanes import Lanes, Site
from rlrun.envs.native import NativeLanes
from rlrun.envs.table import TableLanes
from rlrun.envs.task import Task, inspect_gymnasium
from rlrun.envs.teams.gymnasium_team import GymnasiumTeam
from rlrun.envs.teams.lanes import TeamLanes, inspect_team
from rlrun.envs.teams.mappo import MappoTeam, try_render_modes
from rlrun.envs.teams.pettingzoo import PettingZooTeam
from rlrun.envs.teams.team import Team
from rlrun.envs.workers import WorkerLanes
from rlrun.records import Steps

_TEAMS: dict[str, type[Team]] = {"gymnasium-team": GymnasiumTeam, "mappo": MappoTeam, "pettingzoo": PettingZooTeam}
_STEPPINGS: dict[str, type[Lanes]] = {"each": EachLanes, "native": NativeLanes, "table": TableLanes}


def inspect_task(config: EnvConfig, with_state: bool = False) -> Task:
    if config.is_team:
        return inspect_team(_TEAMS[config.api], config, with_state)
    return inspect_atari(config) if config.api == "atari" else inspect_gymnasium(config)


def render_modes(task: Task) -> tuple[str, ...]:
    return try_render_modes(task.config) if task.render_modes is None else task.render_modes


def open_lanes(task: Task, ticks: int, seed: int, stream: str, render_mode: str | None = None) -> Lanes:
    config, spec, observation = task.config, task.spec, task.spec.observation
    widths = (spec.action.count if spec.masked else None, spec.state_width)
    steps = Steps.empty(ticks, config.num_envs, spec.agents, observation.width, observation.dtype, *widths)
    site = Site(steps, seed, stream, render_mode=render_mode)
    return WorkerLanes(task, site, partial(_open_here, task)) if config.workers else _open_here(task, site)


def _open_here(task: Task, site: Site) -> Lanes:
    if task.config.is_team:
        return TeamLanes(task, site, _TEAMS[task.config.api])
    return (AtariLanes if task.config.api == "atari" else _STEPPINGS[task.config.stepping])(task, site)
