"""The table of the kinds of environment, and the functions through which the rest of rlrun opens one."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlrun.config.objects import refuse_local_references
from rlrun.config.schema import EnvConfig, NetworkConfig
from rlrun.envs.games.solitaire import make_single
from rlrun.envs.games.vector_env import GameVectorEnv, inspect_game, make_game
from rlrun.envs.live.game import LiveGame
from rlrun.envs.live.inspection import inspect_live_game
from rlrun.envs.live.vector_env import LiveVectorEnv
from rlrun.envs.making.copies import Copies
from rlrun.envs.reading.grid import grid_of
from rlrun.envs.remote.transport import RayTransport, joined
from rlrun.envs.sets import with_sets
from rlrun.envs.single.atari import AleVectorEnv, inspect_atari
from rlrun.envs.single.compiled import CompiledVectorEnv
from rlrun.envs.single.native import NativeVectorEnv
from rlrun.envs.single.sync import SyncVectorEnv
from rlrun.envs.single.table import TableVectorEnv
from rlrun.envs.task import Task, inspect_gymnasium
from rlrun.envs.teams.gymnasium_team import GymnasiumTeam
from rlrun.envs.teams.mappo import MappoTeam, try_render_modes
from rlrun.envs.teams.one_reward import inspect_one_reward_team
from rlrun.envs.teams.pettingzoo import PettingZooTeam
from rlrun.envs.teams.players import LoadSide, with_players
from rlrun.envs.teams.sides import SidesVectorEnv
from rlrun.envs.teams.smac import SmacTeam
from rlrun.envs.teams.vector_env import TeamVectorEnv, inspect_team
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.envs.workers.vector_env import LocalTransport, Workers, WorkerVectorEnv
from rlrun.errors import ConfigError
from rlrun.records import Event, Listener, Notice, Rollout


class EnvKind(NamedTuple):
    """How rlrun reads and steps one kind of environment.

    `build(config, render_mode)` makes one copy. rlrun calls it for as many as are needed, and closes them at the end.
    `inspect(config, first_copy, with_state)` returns the `Task`; `with_state` says whether a mixer needs the global
    state. `open(task, setup)` returns a `VectorEnv` in this process, so a subclass of it can serve as `open`.
    """

    inspect: Callable[[EnvConfig, Any, bool], Task]
    open: Callable[[Task, VectorEnvSetup], VectorEnv]
    build: Callable[[EnvConfig, str | None], Any] = lambda config, render_mode: None


_NETWORK = NetworkConfig()
_STEPPINGS: dict[str, type[VectorEnv]] = {"each": SyncVectorEnv, "native": NativeVectorEnv, "table": TableVectorEnv}


def _open_gymnasium(task: Task, setup: VectorEnvSetup) -> VectorEnv:
    if task.is_compiled and task.info_keys:
        raise ConfigError("log.info", f"cannot apply: {task.config.name} is compiled, and has no info")
    needs_python = setup.render_mode or task.spec.observation.python_part
    if task.is_compiled and task.config.stepping == "each" and not needs_python:
        return CompiledVectorEnv(task, setup)
    return _STEPPINGS[task.config.stepping](task, setup)


KINDS: dict[str, EnvKind] = {
    "gymnasium": EnvKind(inspect_gymnasium, _open_gymnasium, make_single),
    "atari": EnvKind(inspect_atari, AleVectorEnv),
    "gymnasium-team": EnvKind(inspect_one_reward_team, TeamVectorEnv, GymnasiumTeam),
    "mappo": EnvKind(inspect_team, TeamVectorEnv, MappoTeam),
    "pettingzoo": EnvKind(inspect_team, TeamVectorEnv, PettingZooTeam),
    "smac": EnvKind(inspect_one_reward_team, TeamVectorEnv, SmacTeam),
    "turn-based": EnvKind(inspect_game, GameVectorEnv, make_game),
}
"""The kinds of environment, by their `env.api`."""


def _unheard(event: Event) -> None:
    """The listener in a worker, which holds no live game."""


def _kind_of(config: EnvConfig, listener: Listener = _unheard) -> EnvKind:
    if config.is_live:
        return EnvKind(inspect_live_game, LiveVectorEnv, partial(LiveGame, listener=listener))
    return KINDS[config.api]._replace(open=SidesVectorEnv) if config.sides else KINDS[config.api]


def open_task(
    config: EnvConfig,
    seed: int,
    closers: ExitStack,
    listener: Listener,
    network: NetworkConfig = _NETWORK,
    load_side: LoadSide | None = None,
) -> Task:
    """Build an environment's first copy, here or in a worker, and read its spaces, step limit and render modes.

    `seed` decides what the copies draw from the global generators while they are built. `closers` closes them all.
    `network` says which parts of the observation are sets, and whether a mixer needs a team's global state.
    `load_side` reads the runs that `env.played_by` names.
    """
    if config.workers:
        refuse_local_references(config, "env", "a worker of env.workers", imports_script=True)
    host = Host(config, seed, listener)
    copies = _start_workers(config, partial(Host, config, seed), closers, listener) if config.workers else host.copies

    @closers.callback
    def close() -> None:
        for problem in copies.close():
            listener(Notice(problem, is_warning=True))

    task = (copies if isinstance(copies, Workers) else host).inspect(network.mixer == "qmix")
    return with_sets(with_players(replace(task, copies=copies), load_side), network)


def _start_workers(
    config: EnvConfig, make_host: Callable[[], "Host"], closers: ExitStack, listener: Listener
) -> Workers:
    if config.ray:
        return Workers(config, partial(RayTransport, joined(config, closers, listener), make_host))
    return Workers(config, partial(LocalTransport, make_host))


def render_modes(task: Task) -> tuple[str, ...]:
    """Return the modes that the environment can draw in. One that does not list them is tried in each."""
    return try_render_modes(task.copies.first) if task.render_modes is None else task.render_modes


def open_vector_env(
    task: Task, length: int, seed: int, stream: str, render_mode: str | None = None, lanes_share_episodes: bool = False
) -> VectorEnv:
    """Open the task's lanes, here or in workers, with a new rollout of `[length, num_envs, agents, ...]`.

    Each episode's seed follows from `seed`, the name `stream`, the lane and the episode's number. Vector environments
    of the same task step the same copies.
    """
    config, spec, observation = task.config, task.spec, task.spec.observation
    widths = (spec.action.count if spec.masked else None, spec.state_width, len(spec.action.branches))
    rollout = Rollout.empty(length, config.num_envs, spec.agents, observation.width, observation.dtype, *widths)
    if (config.api == "mappo" or config.sides) and spec.agents == 1:  # Here even a lone agent can be absent.
        rollout = rollout.with_absences()
    if spec.takes_turns:
        rollout = rollout.with_players(len(spec.members))
    if task.id_lists:
        rollout = task.id_lists.attached_to(rollout)
    if task.info_keys:
        rollout = rollout._replace(info=np.full((length, config.num_envs, len(task.info_keys)), np.nan))
    setup = VectorEnvSetup(rollout, seed, stream, 0, render_mode, lanes_share_episodes)
    return (WorkerVectorEnv if isinstance(task.copies, Workers) else _kind_of(config).open)(task, setup)


class Host:
    """Holds an environment's copies in one process, which is the trainer's or a worker's."""

    def __init__(self, config: EnvConfig, seed: int, listener: Listener = _unheard) -> None:
        self._config = config
        self._kind = _kind_of(config, listener)
        lanes = config.num_envs if config.stepping == "each" else 1
        self.copies = Copies(config.name, partial(self._kind.build, config), seed, lanes)

    def inspect(self, with_state: bool) -> Task:
        first = self.copies.first
        task: Task = first.probe(partial(self._kind.inspect, self._config, first.env, with_state))
        # Gymnasium draws a random lake from the system's entropy, so only a second copy can show that it did.
        if task.grid and not task.grid.is_stock and not self._config.kwargs.get("desc"):
            second = grid_of(self.copies.take(2)[1].env)
            if second is None or not np.array_equal(second.cells, task.grid.cells):
                raise ConfigError("env.kwargs", "every copy of the environment draws another map; give one as `desc`")
        return task

    def open(self, task: Task, setup: VectorEnvSetup) -> VectorEnv:
        return self._kind.open(replace(task, copies=self.copies), setup)
