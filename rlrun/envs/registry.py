"""The table of the kinds of environment, and the two functions through which the rest of rlrun opens one."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rlrun.config.schema import EnvConfig
from rlrun.envs.atari import AleVectorEnv, inspect_atari
from rlrun.envs.native import NativeVectorEnv
from rlrun.envs.sync import SyncVectorEnv
from rlrun.envs.table import TableVectorEnv
from rlrun.envs.task import Task, inspect_gymnasium
from rlrun.envs.teams.gymnasium_team import GymnasiumTeam
from rlrun.envs.teams.mappo import MappoTeam, try_render_modes
from rlrun.envs.teams.pettingzoo import PettingZooTeam
from rlrun.envs.teams.vector_env import TeamVectorEnv, inspect_team
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.envs.workers import WorkerVectorEnv
from rlrun.records import Rollout


class EnvKind(NamedTuple):
    """How rlrun reads and steps one kind of environment.

    `inspect(config, with_state)` returns the `Task`; `with_state` says whether a mixer needs the global state.
    `open(task, setup)` returns a `VectorEnv` in this process, so a subclass of it can serve as `open`.
    """

    inspect: Callable[[EnvConfig, bool], Task]
    open: Callable[[Task, VectorEnvSetup], VectorEnv]


_STEPPINGS: dict[str, type[VectorEnv]] = {"each": SyncVectorEnv, "native": NativeVectorEnv, "table": TableVectorEnv}

KINDS: dict[str, EnvKind] = {
    "gymnasium": EnvKind(inspect_gymnasium, lambda task, setup: _STEPPINGS[task.config.stepping](task, setup)),
    "atari": EnvKind(inspect_atari, AleVectorEnv),
    "gymnasium-team": EnvKind(partial(inspect_team, GymnasiumTeam), partial(TeamVectorEnv, GymnasiumTeam)),
    "mappo": EnvKind(partial(inspect_team, MappoTeam), partial(TeamVectorEnv, MappoTeam)),
    "pettingzoo": EnvKind(partial(inspect_team, PettingZooTeam), partial(TeamVectorEnv, PettingZooTeam)),
}
"""The kinds of environment, by their `env.api`."""


def inspect_task(config: EnvConfig, with_state: bool = False) -> Task:
    """Read an environment's spaces, step limit and render modes, and with `with_state` its global state's width."""
    return KINDS[config.api].inspect(config, with_state)


def render_modes(task: Task) -> tuple[str, ...]:
    """Return the modes that the environment can draw in. One that does not list them is tried in each."""
    return try_render_modes(task.config) if task.render_modes is None else task.render_modes


def open_vector_env(task: Task, length: int, seed: int, stream: str, render_mode: str | None = None) -> VectorEnv:
    """Open the task's lanes, here or in workers, with a new rollout of `[length, num_envs, agents, ...]`.

    Each episode's seed follows from `seed`, the name `stream`, the lane and the episode's number.
    """
    config, spec, observation = task.config, task.spec, task.spec.observation
    widths = (spec.action.count if spec.masked else None, spec.state_width)
    rollout = Rollout.empty(length, config.num_envs, spec.agents, observation.width, observation.dtype, *widths)
    setup = VectorEnvSetup(rollout, seed, stream, render_mode=render_mode)
    return WorkerVectorEnv(task, setup, partial(_open_here, task)) if config.workers else _open_here(task, setup)


def _open_here(task: Task, setup: VectorEnvSetup) -> VectorEnv:
    return KINDS[task.config.api].open(task, setup)
