"""What rlrun reads from an environment before it steps one: its spaces, step limit and render modes."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gymnasium import spaces
from gymnasium.wrappers import OrderEnforcing, TimeLimit
from msgspec.structs import replace

from rlrun.config.schema import EnvConfig, LogConfig
from rlrun.envs.compiled.env import CompiledEnv
from rlrun.envs.lineup import Lineup, RandomSide
from rlrun.envs.making.batched import OneLane
from rlrun.envs.making.copies import Copies
from rlrun.envs.making.make import Env, find_method, layers, listed_render_modes, step_limit
from rlrun.envs.making.wrappers import LimitIsTruncation
from rlrun.envs.reading.grid import Grid, grid_of
from rlrun.envs.reading.masks import MaskSearch, MaskSource, find_mask, recording
from rlrun.envs.reading.spaces import Bounds, box_bounds, member_of, text_notices
from rlrun.envs.reading.statistics import may_keep_statistics, running_statistics
from rlrun.envs.reading.tabular import TabularModel, model_of
from rlrun.errors import ConfigError, blaming
from rlrun.records import AGENT_RETURNS, SIDE_RETURNS, key_in
from rlrun.spaces.actions import MASK_KEY, mask_in
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.nesting import Keys
from rlrun.spaces.task import Member, TaskSpec

NO_STATE = "the mixer reads the agents' joined observations, since rlrun finds no global state"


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
    computes_rewards: bool = False  # It has the `compute_reward` of a task with goals.
    info_keys: tuple[str, ...] = ()  # These are read from the info of each episode's last step.
    notices: tuple[str, ...] = ()
    refusals: tuple[ConfigError, ...] = ()  # These stop a new run, while an existing run still resumes and evaluates.
    bounds: Bounds = field(default_factory=dict)
    copies: Copies = field(default_factory=Copies)
    suits_negamax: bool | None = None  # as in `Game`, but false unless there are two players
    hides_nothing: bool = False  # as in `Game`
    id_lists: IdLists | None = None  # A live game's legal lists are kept here.
    suggests_moves: bool = False  # A live game's answers have the move of its own bot.
    lineup: Lineup | None = None  # With `env.sides`, it has all agents, and `spec` has those that rlrun acts for.

    @property
    def everyone(self) -> tuple[Member, ...]:
        """All agents in the environment's own order, also those of played sides."""
        return self.lineup.members if self.lineup else self.spec.members

    def logging(self, log: LogConfig) -> "Task":
        """Return the task whose rollouts have the numbers of `log.info`, and then the sides' and agents' returns."""
        sides = [key_in(SIDE_RETURNS, side) for side in self.config.sides]
        agents = [key_in(AGENT_RETURNS, member.name) for member in self.everyone if log.agent_returns]
        return dataclasses.replace(self, info_keys=(*log.info, *sides, *agents))

    def of_side(self, side: str) -> "Task":
        """Return the task of one side alone, not yet encoded. Other sides that have no player act at random."""
        if not (self.lineup and side in self.lineup.places):
            raise ConfigError("env.sides", f"has no side {side}, which the weights are for")
        lineup = self.lineup
        players = {other: lineup.players.get(other, RandomSide) for other in lineup.places if other != side}
        mask_keys = self.mask_source.keys_in_observation if self.mask_source else ()
        spec = replace(lineup.spec_of(lineup.places[side], side), mask_keys=mask_keys)
        return dataclasses.replace(
            self, spec=spec, bounds=lineup.bounds[side], lineup=dataclasses.replace(lineup, players=players)
        )

    def of_each_side(self) -> list["Task"]:
        """Return the task of each side that learns, as it is encoded. Without several of those, that is this one."""
        return [dataclasses.replace(self.of_side(side.side), spec=side) for side in self.spec.sides] or [self]

    def first_lane(self) -> "Task":
        """Return the task of lane 0 alone, which steps the same copy."""
        return self.first_lanes(1)

    def first_lanes(self, count: int) -> "Task":
        return dataclasses.replace(self, config=replace(self.config, num_envs=count, stepping="each"))

    def resumed_from(self, trained: TaskSpec) -> "Task":
        """Drops a mask that `find_mask` found if the run was trained without it, since its replay holds no masks."""
        if trained.masked or not self.mask_source or self.spec.team:
            return self
        notice = "this run learned without the environment's action mask and goes on so; a new run will obey the mask"
        spec = replace(self.spec, masked=False, mask_keys=())
        return dataclasses.replace(self, spec=spec, mask_source=None, notices=(notice,))

    def without_state(self) -> "Task":
        """Return the task for a run that turns out to have no use for a team's global state."""
        lineup = self.lineup and dataclasses.replace(self.lineup, state_width=0)
        notices = tuple(notice for notice in self.notices if not notice.startswith(NO_STATE))
        return dataclasses.replace(self, spec=replace(self.spec, state_width=0), lineup=lineup, notices=notices)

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
        """Return the task with the category codes, images, branches and bins that a network was built for."""
        if trained.sides:  # Each side's own task is compared with its network.
            return dataclasses.replace(self, spec=trained)
        if self.spec.id_bits:
            return dataclasses.replace(self, spec=self.spec.with_states_of(trained))

        def encoded(member: Member) -> Member:
            action = member.action.with_bins(trained.action.bins or member.action.bins)
            if action.shape and trained.action.branched:
                action = replace(action, branched=True)
            return Member(member.name, member.observation.encoded_as(trained.observation), action)

        return dataclasses.replace(self, spec=self.spec.with_members(encoded)).with_sequence_rooms(trained.rooms)

    def with_sequence_rooms(self, rooms: Mapping[Keys, int]) -> "Task":
        """Sets the room of each Sequence that the actions do not pick from. The spaces decide that of other sets."""
        open_rooms = {part.path: rooms[part.path] for part in self.spec.observation.sequences if part.path in rooms}
        return dataclasses.replace(self, spec=self.spec.with_rooms(open_rooms))


def inspect_gymnasium(config: EnvConfig, env: Env, with_state: bool) -> Task:
    key = config.name_key
    for name in ("observation_space", "action_space"):
        if not hasattr(env, name):
            raise ConfigError(key, f"{config.name} has no {name}; set it in the class or in its __init__")
    sees, does = env.observation_space, env.action_space
    if _looks_like_a_team(sees, does):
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
        computes_rewards=find_method(env, "compute_reward") is not None,
        notices=text_notices(sees) + (f"{config.name} is stepped from Python, for {python_part}",) * bool(python_part),
        refusals=(*ambiguous_masks(config, [agent], [mask]), *statistics),
        bounds=box_bounds([sees]),
    ).with_mask(found)


def _looks_like_a_team(sees: spaces.Space[Any], does: spaces.Space[Any]) -> bool:
    """Two Tuples of one length are a team's, unless the action mixes kinds of spaces."""
    if not (isinstance(sees, spaces.Tuple) and isinstance(does, spaces.Tuple)):
        return False
    return len(sees) == len(does) and len(set(map(type, does))) == 1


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


def require_same_spaces(task: Task, trained: TaskSpec, key: str) -> None:
    if task.spec.id_bits and trained.id_bits and task.spec.observation == trained.observation:
        return  # A network of action ids fits any number of players.
    alike = task.spec.with_rooms(trained.rooms)  # A network takes sets of any size.
    if alike.members != trained.members or trained.id_bits or task.spec.takes_turns != trained.takes_turns:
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
        other_remedy = ", or train with `network.agent_index: false`" * (not trained.takes_turns)
        raise ConfigError(key, f"{problem}; make its possible_agents the first list{other_remedy}")
