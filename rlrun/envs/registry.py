"""The one place that knows which adapter serves a config."""

from functools import partial

from rlrun.config.schema import EnvConfig
from rlrun.envs.atari import AleVectorEnv, inspect_atari
from rlrun.envs.native import NativeVectorEnv
from rlrun.envs.sync import SyncVectorEnv
from rlrun.envs.table import TableVectorEnv
from rlrun.envs.task import Task, inspect_gymnasium
from rlrun.envs.teams.gymnasium_team import GymnasiumTeam
from rlrun.envs.teams.mappo import MappoTeam, try_render_modes
from rlrun.envs.teams.pettingzoo import PettingZooTeam
from rlrun.envs.teams.team import Team
from rlrun.envs.teams.vector_env import TeamVectorEnv, inspect_team
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.envs.workers import WorkerVectorEnv
from rlrun.records import Rollout

_TEAMS: dict[str, type[Team]] = {"gymnasium-team": GymnasiumTeam, "mappo": MappoTeam, "pettingzoo": PettingZooTeam}
_STEPPINGS: dict[str, type[VectorEnv]] = {"each": SyncVectorEnv, "native": NativeVectorEnv, "table": TableVectorEnv}


def inspect_task(config: EnvConfig, with_state: bool = False) -> Task:
    if config.is_team:
        return inspect_team(_TEAMS[config.api], config, with_state)
    return inspect_atari(config) if config.api == "atari" else inspect_gymnasium(config)


def render_modes(task: Task) -> tuple[str, ...]:
    return try_render_modes(task.config) if task.render_modes is None else task.render_modes


def open_vector_env(task: Task, length: int, seed: int, stream: str, render_mode: str | None = None) -> VectorEnv:
    config, spec, observation = task.config, task.spec, task.spec.observation
    widths = (spec.action.count if spec.masked else None, spec.state_width)
    rollout = Rollout.empty(length, config.num_envs, spec.agents, observation.width, observation.dtype, *widths)
    setup = VectorEnvSetup(rollout, seed, stream, render_mode=render_mode)
    return WorkerVectorEnv(task, setup, partial(_open_here, task)) if config.workers else _open_here(task, setup)


def _open_here(task: Task, setup: VectorEnvSetup) -> VectorEnv:
    if task.config.is_team:
        return TeamVectorEnv(task, setup, _TEAMS[task.config.api])
    return (AleVectorEnv if task.config.api == "atari" else _STEPPINGS[task.config.stepping])(task, setup)
