"""What rlrun reads from an environment before it steps one: its spaces, step limit and render modes."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation
from msgspec.structs import replace

from rlrun.config.schema import EnvConfig
from rlrun.envs.copies import Copies
from rlrun.envs.grid import Grid, grid_of
from rlrun.envs.make import Env, find_method, layers, listed_render_modes, step_limit
from rlrun.envs.tabular import TabularModel, model_of
from rlrun.errors import ConfigError, blaming
from rlrun.records import Array
from rlrun.spaces.actions import MASK_KEY, MAX_JOINT_ACTIONS, ActionSpec, mask_in
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.observations import ObservationSpec, Part
from rlrun.spaces.task import Member, TaskSpec

Bounds = dict[tuple[str | int, ...], tuple[Array, Array]]
"""The least and the greatest values of each Box in an observation, flat, by its path."""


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
    is_stock: bool = False  # Gymnasium or OpenSpiel ships it, so it follows its seed and leaves the process alone.
    calls_mask_method: bool = False
    info_keys: tuple[str, ...] = ()  # These are read from the info of each episode's last step.
    notices: tuple[str, ...] = ()
    refusals: tuple[ConfigError, ...] = ()  # These stop a new run, while an existing run still resumes and evaluates.
    bounds: Bounds = field(default_factory=dict)
    copies: Copies = field(default_factory=Copies)
    suits_negamax: bool | None = None  # This is a `Game`'s, and false for any number of players but two.
    id_lists: IdLists | None = None  # A live game's legal lists are kept here.

    def first_lane(self) -> "Task":
        """Return the task of lane 0 alone, which steps the same copy."""
        return dataclasses.replace(self, config=replace(self.config, num_envs=1, stepping="each"))

    def encoded_as(self, trained: TaskSpec) -> "Task":
        """Return the task with the category codes and the branches that a network was built for."""
        if self.spec.id_bits:
            return dataclasses.replace(self, spec=self.spec.with_states_of(trained))

        def encoded(member: Member) -> Member:
            action = member.action
            if action.shape and trained.action.branched:
                action = replace(action, branched=True)
            return Member(member.name, member.observation.with_codes_of(trained.observation), action)

        return dataclasses.replace(self, spec=self.spec.with_members(encoded))


def inspect_gymnasium(config: EnvConfig, env: Env, with_state: bool) -> Task:
    key = config.name_key
    for name in ("observation_space", "action_space"):
        if not hasattr(env, name):
            raise ConfigError(key, f"{config.name} has no {name}; set it in the class or in its __init__")
    if isinstance(env.action_space, spaces.Tuple):
        raise ConfigError(key, "its actions are a Tuple; for a team of agents set `api: gymnasium-team`")
    agent = member_of(0, env.observation_space, env.action_space, config)
    with blaming(f"{config.name}'s reset"):
        first = env.reset(seed=0)
    if not (isinstance(first, tuple | list) and len(first) == 2 and isinstance(first[1], Mapping | None)):
        raise ConfigError(key, "reset() must return (observation, info), as Gymnasium defines it")
    if (mask := (first[1] or {}).get(MASK_KEY)) is None:
        mask = mask_in(first[0])
    has_method = mask is None and config.mask_method and find_method(env, "action_masks") is not None
    if has_method and config.mask_layout == "auto":  # sb3-contrib, whose method this is, joins the masks.
        agent = replace(agent, action=replace(agent.action, joins_masks=agent.action.has_two_mask_layouts))
    is_stock = bool(config.id) and not config.wrappers and type(env.unwrapped).__module__.startswith("gymnasium.envs.")
    return Task(
        config,
        TaskSpec(agent.observation, agent.action, masked=mask is not None or has_method),
        step_limit(env),
        has_vector_form=bool(getattr(env.unwrapped.spec, "vector_entry_point", None)),
        render_modes=listed_render_modes(env.metadata),
        render_fps=(env.metadata or {}).get("render_fps"),
        grid=grid_of(env),
        model=model_of(env),
        is_stock=is_stock,
        calls_mask_method=has_method,
        notices=text_notices(env.observation_space),
        refusals=(*ambiguous_masks(config, [agent], [mask]), *running_statistics(env)),
        bounds=box_bounds([env.observation_space]),
    )


def ambiguous_masks(config: EnvConfig, members: list[Member], masks: list[Any]) -> Iterator[ConfigError]:
    for member, mask in zip(members, masks, strict=True):
        if config.mask_layout == "auto" and (action := member.action).is_ambiguous(mask):
            problem = f"a mask of {action.count} entries for actions of sizes {list(action.sizes)} has two readings"
            remedy = "set `dimensions` for one mask a dimension, joined, or `combinations` for an entry a combination"
            yield ConfigError("env.mask_layout", f"{problem}; {remedy}")


def running_statistics(env: Any) -> Iterator[ConfigError]:
    if any(isinstance(layer, NormalizeObservation) and layer.update_running_mean for layer in layers(env)):
        problem = "NormalizeObservation keeps statistics in each copy, which evaluation and a saved policy would lack"
        yield ConfigError("env.wrappers", f"{problem}; remove it, since `network.standardize` does its work")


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
        return  # Such a network knows nothing of seats.
    if task.spec.members != trained.members or trained.id_bits or task.spec.takes_turns != trained.takes_turns:
        theirs, ours = trained.describe(), task.spec.describe()
        difference = "as many in other spaces" if theirs == ours else ours
        raise ConfigError(key, f"the weights are for {theirs}, and {task.config.name} has {difference}")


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
    """MiniGrid's mission is no Text, but has the same dtype."""
    return isinstance(dtype := getattr(space, "dtype", None), np.dtype) and dtype.kind in "US"


def _part(space: spaces.Space[Any], path: tuple[str | int, ...], key: str) -> Part:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Part(path, tuple(space.shape or ()), str(space.dtype), *_choices(space))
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
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        kind, remedy = "not Discrete, MultiDiscrete or MultiBinary", "turn them into one with a gymnasium.ActionWrapper"
        if isinstance(space, spaces.Box):
            kind, remedy = (
                "continuous",
                "make them discrete with env.wrappers, such as gymnasium.wrappers:DiscretizeAction",
            )
        raise ConfigError(key, f"its actions are {kind} ({space}), and DQN chooses from a finite list; {remedy}")
    action = ActionSpec(*_choices(space), tuple(space.shape or ()), str(space.dtype))
    return replace(action, branched=bool(action.shape) and action.combinations > MAX_JOINT_ACTIONS)


def _choices(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if isinstance(space, spaces.MultiBinary):
        return (2,) * (switches := int(np.prod(space.shape))), (0,) * switches
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())
