"""What rlrun reads from an environment before it steps one: its spaces, step limit and render modes."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import OrderEnforcing, TimeLimit
from msgspec.structs import replace

from rlrun.config.schema import EnvConfig
from rlrun.envs.compiled.env import CompiledEnv
from rlrun.envs.making.batched import OneLane
from rlrun.envs.making.copies import Copies
from rlrun.envs.making.make import Env, layers, listed_render_modes, step_limit
from rlrun.envs.making.wrappers import LimitIsTruncation
from rlrun.envs.reading.grid import Grid, grid_of
from rlrun.envs.reading.masks import MaskSearch, MaskSource, find_mask, recording
from rlrun.envs.reading.statistics import may_keep_statistics, running_statistics
from rlrun.envs.reading.tabular import TabularModel, model_of
from rlrun.errors import ConfigError, blaming
from rlrun.records import Array
from rlrun.spaces.actions import MASK_KEY, MAX_JOINT_ACTIONS, ActionSpec, mask_in
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.observations import ObservationSpec, Part
from rlrun.spaces.task import Member, TaskSpec

MAX_CHOICES, MAX_ACTIONS = 1 << 22, 1 << 20
Bounds = dict[tuple[str | int, ...], tuple[Array, Array]]
"""The least and the greatest values of each Box in an observation, flat, by its path."""


@dataclass(frozen=True)
class Task:
    """An environment's config together with what was read from one copy of it."""

    config: EnvConfig
    spec: TaskSpec
    step_limit: int | None
    has_vector_form: bool = False
    vector_lanes: int | None = None  # If the environment is one lane of a vector form, that form's `num_envs`.
    is_compiled: bool = False  # It is a `CompiledEnv`, and no Python stands between that and rlrun.
    render_modes: tuple[str, ...] | None = ()  # This is None if the modes can only be found by trying them.
    render_fps: float | None = None
    grid: Grid | None = None
    model: TabularModel | None = None
    is_stock: bool = False  # Gymnasium or OpenSpiel ships it, so it follows its seed and leaves the process alone.
    mask_source: MaskSource | None = None  # This is set if the mask is not in the convention's own place.
    may_keep_statistics: bool = False
    info_keys: tuple[str, ...] = ()  # These are read from the info of each episode's last step.
    notices: tuple[str, ...] = ()
    refusals: tuple[ConfigError, ...] = ()  # These stop a new run, while an existing run still resumes and evaluates.
    bounds: Bounds = field(default_factory=dict)
    copies: Copies = field(default_factory=Copies)
    suits_negamax: bool | None = None  # as in `Game`, but false unless there are two players
    id_lists: IdLists | None = None  # A live game's legal lists are kept here.

    def first_lane(self) -> "Task":
        """Return the task of lane 0 alone, which steps the same copy."""
        return dataclasses.replace(self, config=replace(self.config, num_envs=1, stepping="each"))

    def resumed_from(self, trained: TaskSpec) -> "Task":
        """Drops a mask that `find_mask` found if the run was trained without it, since its replay holds no masks."""
        if trained.masked or not self.mask_source or self.spec.team:
            return self
        notice = "this run learned without the environment's action mask and goes on so; a new run will obey the mask"
        spec = replace(self.spec, masked=False, mask_keys=())
        return dataclasses.replace(self, spec=spec, mask_source=None, notices=(notice,))

    def with_mask(self, found: MaskSearch) -> "Task":
        """Return the task with what `find_mask` found."""
        keys = found.source.keys_in_observation if found.source else ()
        return dataclasses.replace(
            self,
            spec=replace(self.spec, masked=self.spec.masked or bool(found.source), mask_keys=keys),
            mask_source=found.source,
            notices=self.notices + found.notices,
            refusals=self.refusals + found.refusals,
        )

    def encoded_as(self, trained: TaskSpec) -> "Task":
        """Return the task with the category codes, the images and the branches that a network was built for."""
        if self.spec.id_bits:
            return dataclasses.replace(self, spec=self.spec.with_states_of(trained))

        def encoded(member: Member) -> Member:
            action = member.action
            if action.shape and trained.action.branched:
                action = replace(action, branched=True)
            return Member(member.name, member.observation.encoded_as(trained.observation), action)

        return dataclasses.replace(self, spec=self.spec.with_members(encoded))


def inspect_gymnasium(config: EnvConfig, env: Env, with_state: bool) -> Task:
    key = config.name_key
    for name in ("observation_space", "action_space"):
        if not hasattr(env, name):
            raise ConfigError(key, f"{config.name} has no {name}; set it in the class or in its __init__")
    sees, does = env.observation_space, env.action_space
    if isinstance(sees, spaces.Tuple) and isinstance(does, spaces.Tuple) and len(sees) == len(does):
        remedy = "for one agent, add gymnasium.wrappers:FlattenObservation to env.wrappers"
        raise ConfigError(key, f"its spaces are Tuples; for a team of agents set `api: gymnasium-team`, and {remedy}")
    agent = member_of(0, sees, does, config)
    statistics = tuple(running_statistics(env))
    with recording(env), blaming(f"{config.name}'s reset"):
        first = env.reset(seed=0)
        if not (isinstance(first, tuple | list) and len(first) == 2 and isinstance(first[1], Mapping | None)):
            raise ConfigError(key, "reset() must return (observation, info), as Gymnasium defines it")
        if (mask := (first[1] or {}).get(MASK_KEY)) is None:
            mask = mask_in(first[0])
        found = find_mask(config, env, agent.action, mask)
    is_of_sb3 = found.source is not None and found.source.is_of_sb3
    if is_of_sb3 and config.mask_layout == "auto":  # sb3-contrib joins the masks.
        agent = replace(agent, action=replace(agent.action, joins_masks=agent.action.has_two_mask_layouts))
    elif found.source:
        mask = found.mask
    is_stock = bool(config.id) and not config.wrappers and type(env.unwrapped).__module__.startswith("gymnasium.envs.")
    world = env.unwrapped
    vector_lanes = world.env.num_envs if isinstance(world, OneLane) else None
    if vector_lanes and found.source:
        remedy = "give it as info['action_mask'] or obs['action_mask'], or set `env.mask_method: false`"
        raise ConfigError(
            key, f"{found.source.describe(env)} looks like a mask, and is in a vector environment; {remedy}"
        )
    python_part = _python_part(env, found) if isinstance(world, CompiledEnv) else None
    return Task(
        config,
        TaskSpec(agent.observation, agent.action, masked=mask is not None),
        step_limit(env),
        has_vector_form=bool(vector_lanes or getattr(world.spec, "vector_entry_point", None)),
        vector_lanes=vector_lanes,
        is_compiled=isinstance(world, CompiledEnv) and not python_part,
        render_modes=listed_render_modes(env.metadata),
        render_fps=(env.metadata or {}).get("render_fps"),
        grid=grid_of(env),
        model=model_of(env),
        is_stock=is_stock,
        may_keep_statistics=may_keep_statistics(env),
        notices=text_notices(sees) + (f"{config.name} is stepped from Python, for {python_part}",) * bool(python_part),
        refusals=(*ambiguous_masks(config, [agent], [mask]), *statistics),
        bounds=box_bounds([sees]),
    ).with_mask(found)


def _python_part(env: Env, found: MaskSearch) -> str | None:
    """Names what keeps a `CompiledEnv` from running as its compiled functions alone."""
    for layer in layers(env):
        if type(layer) not in (TimeLimit, OrderEnforcing, LimitIsTruncation):
            return f"the wrapper {type(layer).__name__}"
    for name in ("reset", "step"):
        if getattr(type(env.unwrapped), name) is not getattr(CompiledEnv, name):
            return f"its own {name}()"
    return found.source.describe(env) if found.source else None


def ambiguous_masks(config: EnvConfig, members: list[Member], masks: list[Any]) -> Iterator[ConfigError]:
    for member, mask in zip(members, masks, strict=True):
        if config.mask_layout == "auto" and (action := member.action).is_ambiguous(mask):
            problem = f"a mask of {action.count} entries for actions of sizes {list(action.sizes)} has two readings"
            remedy = "set `dimensions` for one mask a dimension, joined, or `combinations` for an entry a combination"
            yield ConfigError("env.mask_layout", f"{problem}; {remedy}")


def box_bounds(alike: list[spaces.Space[Any]]) -> Bounds:
    """Return bounds that hold for all of these spaces, which differ in nothing else."""
    each = [{path: leaf for path, leaf in _leaves(space) if isinstance(leaf, spaces.Box)} for space in alike]
    return {
        path: (
            np.min([own.get(path, box).low for own in each], axis=0).ravel().astype(np.float64),
            np.max([own.get(path, box).high for own in each], axis=0).ravel().astype(np.float64),
        )
        for boxes in each[:1]
        for path, box in boxes.items()
    }


def text_notices(space: spaces.Space[Any]) -> tuple[str, ...]:
    texts = ("".join(f"[{name!r}]" for name in path) for path, leaf in _leaves(space) if _is_text(leaf))
    return tuple(f"the observation{where} is text, and is left out" for where in texts)


def require_same_spaces(task: Task, trained: TaskSpec, key: str) -> None:
    if task.spec.id_bits and trained.id_bits and task.spec.observation == trained.observation:
        return  # A network of action ids fits any number of players.
    if task.spec.members != trained.members or trained.id_bits or task.spec.takes_turns != trained.takes_turns:
        _require_same_names(task, trained, key)
        theirs = trained.describe()
        ours = task.spec.describe()
        difference = "as many in other spaces" if theirs == ours else ours
        raise ConfigError(key, f"the weights are for {theirs}, and {task.config.name} has {difference}")


def _require_same_names(task: Task, trained: TaskSpec, key: str) -> None:
    theirs, ours = ([member.name for member in spec.team] for spec in (trained, task.spec))
    if theirs != ours and len(theirs) == len(ours):
        difference = "lists them in the order" if sorted(theirs) == sorted(ours) else "has"
        problem = f"the weights are for the agents {theirs}, and {task.config.name} {difference} {ours}"
        raise ConfigError(key, f"{problem}; make its possible_agents the first list")


def member_of(name: object, sees: spaces.Space[Any], does: spaces.Space[Any], config: EnvConfig) -> Member:
    """Describe one agent by its observation space and its action space."""
    action = action_spec(does, config.name_key)
    action = replace(action, joins_masks=config.mask_layout == "dimensions" and action.has_two_mask_layouts)
    return Member(str(name), observation_spec(sees, config.name_key), action)


def observation_spec(space: spaces.Space[Any], key: str) -> ObservationSpec:
    parts = tuple(_part(leaf, path, key) for path, leaf in _leaves(space) if not (path and _is_text(leaf)))
    if not parts:
        raise ConfigError(key, f"the observation space {space} holds nothing to learn from")
    return ObservationSpec(parts)


def _leaves(space: spaces.Space[Any], path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
        return
    for name, entry in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        if path or name != MASK_KEY:
            yield from _leaves(entry, (*path, name))


def _is_text(space: spaces.Space[Any]) -> bool:
    """Goes by the dtype, since MiniGrid's mission is text without being a `Text` space."""
    return isinstance(dtype := getattr(space, "dtype", None), np.dtype) and dtype.kind in "US"


def _part(space: spaces.Space[Any], path: tuple[str | int, ...], key: str) -> Part:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        part = Part(path, tuple(space.shape or ()), str(space.dtype), *_choices(space))
        if part.width > MAX_CHOICES:
            problem = f"{part.name} has {part.width:,} choices, each with an input, and the limit is {MAX_CHOICES:,}"
            raise ConfigError(key, f"{problem}; observe the numbers that the state is made of, as a Box")
        return part
    if isinstance(space, spaces.Box):
        brightest = float(space.high.max(initial=1)) if space.dtype == np.uint8 else 1.0
        is_frame = is_image(space.shape) or (len(space.shape) == 2 and brightest == 255)
        return Part(path, space.shape, str(space.dtype), is_frame=is_frame, scale=1 / brightest if is_frame else 1.0)
    if isinstance(space, spaces.MultiBinary):
        is_frame = is_image(space.shape)
        return Part(path, space.shape, "uint8" if is_frame else str(space.dtype), is_frame=is_frame)
    kinds = "Discrete, Box, MultiDiscrete, MultiBinary, Tuple or Dict"
    raise ConfigError(key, f"cannot observe a {type(space).__name__}; turn it into {kinds} with env.wrappers")


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and sorted(shape)[1] >= 3


def action_spec(space: spaces.Space[Any], key: str) -> ActionSpec:
    if isinstance(space, spaces.Tuple) and len(space) and all(isinstance(one, spaces.Discrete) for one in space):
        joined = spaces.MultiDiscrete([one.n for one in space], start=[one.start for one in space])
        return replace(action_spec(joined, key), is_tuple=True)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        kind = "not Discrete, MultiDiscrete, MultiBinary or a Tuple of Discretes"
        remedy = "turn them into one of those with a gymnasium.ActionWrapper"
        if isinstance(space, spaces.Box):
            kind = "continuous"
            remedy = "make them discrete with env.wrappers, such as gymnasium.wrappers:DiscretizeAction"
        raise ConfigError(key, f"its actions are {kind} ({space}), and DQN chooses from a finite list; {remedy}")
    require_few_actions(
        2 * math.prod(space.shape) if isinstance(space, spaces.MultiBinary) else sum(_choices(space)[0]), key
    )
    action = ActionSpec(*_choices(space), tuple(space.shape or ()), str(space.dtype))
    return replace(action, branched=bool(action.shape) and action.combinations > MAX_JOINT_ACTIONS)


def require_few_actions(count: int, key: str) -> None:
    if count > MAX_ACTIONS:
        problem = f"its actions have {count:,} choices, each with an output, and the limit is {MAX_ACTIONS:,}"
        raise ConfigError(key, f"{problem}; divide an action into small parts, as a MultiDiscrete")


def _choices(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if isinstance(space, spaces.MultiBinary):
        return (2,) * (switches := int(np.prod(space.shape))), (0,) * switches
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())
