"""What rlrun reads from an environment before it steps one: its spaces, step limit and render modes."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.config.schema import EnvConfig
from rlrun.envs.grid import Grid, grid_of
from rlrun.envs.make import make_env, step_limit
from rlrun.envs.tabular import TabularModel, model_of
from rlrun.errors import ConfigError, blaming
from rlrun.spaces.actions import MASK_KEY, ActionSpec, mask_in
from rlrun.spaces.observations import ObservationSpec, Part
from rlrun.spaces.task import Member, TaskSpec

MAX_JOINT_ACTIONS = 4096


@dataclass(frozen=True)
class Task:
    """An environment's config together with what was read from one copy of it."""

    config: EnvConfig
    spec: TaskSpec
    step_limit: int | None
    has_vector_form: bool
    render_modes: tuple[str, ...] | None  # This is None if the modes can only be found by trying them.
    render_fps: float | None
    grid: Grid | None = None
    model: TabularModel | None = None


def inspect_gymnasium(config: EnvConfig, with_state: bool) -> Task:
    key = config.name_key
    with closing(make_env(config)) as env:
        if isinstance(env.action_space, spaces.Tuple):
            raise ConfigError(key, "its actions are a Tuple; for a team of agents set `api: gymnasium-team`")
        agent = member_of(0, env.observation_space, env.action_space, config)
        with blaming(f"{config.name}'s reset"):
            first = env.reset(seed=0)
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
            raise ConfigError(key, "reset() must return (observation, info), as Gymnasium defines it")
        masked = MASK_KEY in first[1] or mask_in(first[0]) is not None
        spec = TaskSpec(agent.observation, agent.action, masked)
        modes, fps = tuple(env.metadata.get("render_modes", ())), env.metadata.get("render_fps")
        has_vector_form = bool(getattr(env.unwrapped.spec, "vector_entry_point", None))
        task = Task(config, spec, step_limit(env), has_vector_form, modes, fps, grid_of(env), model_of(env))
    if task.grid is not None:
        with closing(make_env(config)) as env:
            if (second := grid_of(env)) is None or not np.array_equal(second.cells, task.grid.cells):
                raise ConfigError("env.kwargs", "every copy of the environment draws another map; give one as `desc`")
    return task


def require_same_spaces(task: Task, trained: TaskSpec, key: str) -> None:
    if task.spec.members != trained.members or trained.id_bits:
        theirs, ours = trained.describe(), task.spec.describe()
        difference = "as many in other spaces" if theirs == ours else ours
        raise ConfigError(key, f"the weights are for {theirs}, and {task.config.name} has {difference}")


def member_of(name: object, sees: spaces.Space[Any], does: spaces.Space[Any], config: EnvConfig) -> Member:
    """Describe one agent by its observation space and its action space."""
    return Member(str(name), observation_spec(sees, config.name_key), action_spec(does, config.name_key))


def observation_spec(space: spaces.Space[Any], key: str) -> ObservationSpec:
    return ObservationSpec(tuple(_parts(space, (), key)))


def _parts(space: spaces.Space[Any], path: tuple[str | int, ...], key: str) -> Iterator[Part]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        entries = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        inner = [(name, entry) for name, entry in entries if path or name != MASK_KEY]
        if not inner:
            raise ConfigError(key, f"the observation space {space} holds nothing to learn from")
        for name, entry in inner:
            yield from _parts(entry, (*path, name), key)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        yield Part(path, tuple(space.shape or ()), str(space.dtype), *_choices(space))
    elif isinstance(space, spaces.Box):
        brightest = float(space.high.max(initial=1)) if space.dtype == np.uint8 else 1.0
        is_frame = is_image(space.shape) or (len(space.shape) == 2 and brightest == 255)
        yield Part(path, space.shape, str(space.dtype), is_frame=is_frame, scale=1 / brightest if is_frame else 1.0)
    elif isinstance(space, spaces.MultiBinary):
        is_frame = is_image(space.shape)
        yield Part(path, space.shape, "uint8" if is_frame else str(space.dtype), is_frame=is_frame)
    else:
        kinds = "Discrete, Box, MultiDiscrete, MultiBinary, Tuple or Dict"
        raise ConfigError(key, f"cannot observe a {type(space).__name__}; turn it into {kinds} with env.wrappers")


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and sorted(shape)[1] >= 3


def action_spec(space: spaces.Space[Any], key: str) -> ActionSpec:
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        kind = "continuous" if isinstance(space, spaces.Box) else "not Discrete or MultiDiscrete"
        remedy = "make them discrete with env.wrappers, such as gymnasium.wrappers:DiscretizeAction"
        raise ConfigError(key, f"its actions are {kind} ({space}), and DQN chooses from a finite list; {remedy}")
    action = ActionSpec(*_choices(space), tuple(space.shape or ()), str(space.dtype))
    if action.shape and action.count > MAX_JOINT_ACTIONS:
        raise ConfigError(key, f"{space} has {action.count:,} combinations, and the limit is {MAX_JOINT_ACTIONS:,}")
    return action


def _choices(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())
