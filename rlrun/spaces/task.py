"""The spaces of all agents of a task."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from rlrun.errors import ConfigError
from rlrun.spaces.actions import ActionSpec
from rlrun.spaces.nesting import Keys
from rlrun.spaces.observations import ObservationSpec


class Member(Struct, frozen=True):
    """One agent's own spaces."""

    name: str
    observation: ObservationSpec
    action: ActionSpec


class TaskSpec(Struct, frozen=True):
    """The spaces that a network is built for.

    In a team, `observation` and `action` are wide enough for every member. A smaller member's observation is padded
    with zeros, and the actions that it lacks are illegal.
    """

    observation: ObservationSpec
    action: ActionSpec
    masked: bool
    team: tuple[Member, ...] = ()
    state_width: int = 0  # This is the global state's width, or 0 if no mixer uses one.
    id_bits: tuple[int, ...] = ()  # For logged episodes, these bits tell the action ids apart; 0 is the lowest.
    pads_states: bool = False
    bounds: tuple[tuple[tuple[float, ...], ...], ...] = ()
    """For a user's torso: each part's lows and highs if it has them, flat, with one number where all are equal."""
    takes_turns: bool = False
    """Whether the members are the seats of a turn-based game, of which one acts at a time."""
    finds_id_bits: bool = False
    """Whether ids keep coming, so that the network takes in each of the 64 bits once it has varied."""
    played_in: Member | None = None
    """The spaces of the Discrete environment whose indices the ids are, if the network has played in one."""
    mask_keys: tuple[str, ...] = ()
    """The keys that lead to the mask in an observation, if it is there under another name than `action_mask`."""
    gives_masks: tuple[bool, ...] = ()
    """Whether the environment gives each member a mask. A team is `masked` in any case, for its padding."""
    wrappers: tuple[str, ...] = ()
    """Names what the observations and actions passed through, innermost first."""
    side: str = ""
    """The name of the side, if the team is one of `env.sides`."""
    places: tuple[int, ...] = ()
    """With `env.sides`: each member's index among all agents of the environment."""
    patterns: tuple[str, ...] = ()
    """The names and patterns that `env.sides` lists for this side."""
    sides: tuple["TaskSpec", ...] = ()
    """Where several sides learn, the task of each one's network. `team` then has their members, side by side."""

    @classmethod
    def of_dataset(cls, width: int, varying_bits: list[int], pads_states: bool) -> Self:
        """Describes logged episodes, whose actions are ids. If all ids are equal, bit 0 is used as the input."""
        bits = tuple(varying_bits) or (0,)
        return cls(ObservationSpec.of_floats(width), ActionSpec((1,), (0,)), False, (), 0, bits, pads_states)

    @classmethod
    def of_live_ids(cls, width: int, players: int = 0) -> Self:
        """Describes a live game. A stored action is a position in the step's list of ids."""
        return replace(cls.of_dataset(width, list(range(64)), False), finds_id_bits=True).with_seats(players)

    def with_seats(self, players: int) -> Self:
        """For action ids: makes it a turn-based game of this many players, unless that is 0."""
        seats = tuple(Member(str(seat), self.observation, self.action) for seat in range(players))
        return replace(self, team=seats, takes_turns=bool(players))

    def needs_mask(self, member: int | None = None) -> bool:
        """Whether that member, or any, was given masks. Without `gives_masks`, a game is taken to have them."""
        if not self.gives_masks:
            return self.masked and (self.takes_turns or not self.team)
        return any(self.gives_masks) if member is None else self.gives_masks[member]

    def takes_states_of(self, width: int) -> bool:
        """For a network of action ids: whether it can read states of this many values."""
        return width == self.observation.width or (self.pads_states and width < self.observation.width)

    def require_id_weights(self, trained: "TaskSpec", key: str, owner: str) -> None:
        """Refuses weights that were trained for other states, or that value no ids. `owner` has these spaces."""
        if not trained.id_bits or trained.observation != self.observation:
            raise ConfigError(key, f"the weights are for {trained.describe()}, and {owner} has {self.describe()}")

    def with_states_of(self, other: "TaskSpec") -> Self:
        """For action ids: takes the other's width and padding, if these states fit them."""
        if not (other.id_bits and other.takes_states_of(self.observation.width)):
            return self
        widened = self.of_live_ids(other.observation.width, len(self.team))
        return replace(widened, pads_states=other.pads_states, played_in=self.played_in)

    @classmethod
    def of_team(cls, members: list[Member], state_width: int) -> Self:
        observation = members[0].observation
        if observation.kind == "index" or any(member.observation != observation for member in members):
            members = [replace(member, observation=member.observation.as_vector()) for member in members]
            observation = members[0].observation
        if any(member.observation != observation for member in members):
            if any(member.observation.sets for member in members):
                raise ConfigError("env", "its agents observe sets, so they must all have the same observation space")
            observation = ObservationSpec.of_floats(max(member.observation.width for member in members))
        if bins := min((member.action.bins for member in members if member.action.bins), default=0):
            members = [replace(member, action=member.action.with_bins(bins)) for member in members]
        action = ActionSpec((max(member.action.count for member in members),), (0,))
        if any(member.action.branched for member in members):
            action = _branched_for_all([member.action for member in members])
        return cls(observation, action, True, tuple(members), state_width)

    @classmethod
    def of_sides(cls, sides: Sequence["TaskSpec"]) -> Self:
        """Gives the spaces of a rollout with room for each side's own rows. No network reads those."""
        observation = sides[0].observation
        if any(side.observation != observation for side in sides):
            observation = ObservationSpec.of_floats(max(side.observation.width for side in sides))
        sizes = tuple(map(max, zip_longest(*(side.action.branch_sizes for side in sides), fillvalue=0)))
        action = ActionSpec(sizes, (0,))
        if any(side.action.branched for side in sides):
            action = ActionSpec(sizes, (0,) * len(sizes), (len(sizes),), branched=True)
        team = tuple(member for side in sides for member in side.team)
        places = tuple(place for side in sides for place in side.places)
        state_width = max(side.state_width for side in sides)
        return cls(observation, action, True, team, state_width, places=places, sides=tuple(sides))

    def with_members(self, change: Callable[[Member], Member]) -> Self:
        members = list(map(change, self.members))
        if self.team:
            joined = self.of_team(members, self.state_width)
            return replace(self, observation=joined.observation, action=joined.action, team=joined.team)
        return replace(self, observation=members[0].observation, action=members[0].action)

    def with_agents(self, names: Sequence[str]) -> Self:
        """Gives a team of these agents, each with the spaces of this one's first member."""
        team = tuple(replace(self.team[0], name=name) for name in names)
        return replace(self, team=team, gives_masks=(self.needs_mask(),) * len(team), places=())

    def with_rooms(self, rooms: Mapping[Keys, int]) -> Self:
        """Gives the sets at these paths room for so many rows. Where the actions pick rows, their number follows."""

        def resized(member: Member) -> Member:
            observation = member.observation.with_rooms(rooms)
            picked = observation.picked
            return Member(
                member.name, observation, replace(member.action, sizes=picked.shape[:1]) if picked else member.action
            )

        return self.with_members(resized) if self.observation.sets else self

    @property
    def rooms(self) -> dict[Keys, int]:
        return {part.path: part.shape[0] for part in self.observation.sets}

    @property
    def values_rows(self) -> bool:
        """Whether the network values each action in a pass of its own: as an id, or as a row that it picks."""
        return bool(self.id_bits or self.observation.picked)

    @property
    def members(self) -> tuple[Member, ...]:
        return self.team or (Member("0", self.observation, self.action),)

    @property
    def is_homogeneous(self) -> bool:
        """Whether all members have the same spaces."""
        return len({(member.observation, member.action) for member in self.members}) == 1

    @property
    def agents(self) -> int:
        """How many act at once."""
        return 1 if self.takes_turns else len(self.members)

    def describe(self) -> str:
        if self.sides:
            return "the sides " + " and ".join(f"{side.side} ({side.describe()})" for side in self.sides)
        if self.finds_id_bits:
            return f"{self.observation.describe()} and lists of ids"
        if self.id_bits:
            return f"{self.observation.describe()} and ids that differ in bits {list(self.id_bits)}"
        team = f"{len(self.team)} {'players' if self.takes_turns else 'agents'} with " if len(self.team) > 1 else ""
        return f"{team}{self.observation.describe()} and {self.action.describe()}"


def _branched_for_all(actions: list[ActionSpec]) -> ActionSpec:
    """Gives the branches of the agent that has the most. With Boxes, the others may lack the last ones."""
    longest = max(actions, key=lambda action: len(action.sizes))
    for own in actions:
        count = len(own.sizes) if own.bins else len(longest.sizes)
        if not own.branched or (own.sizes, own.is_binned) != (longest.sizes[:count], longest.is_binned[:count]):
            if any(action.bins for action in actions):
                rule = "in a team with continuous actions, the agents may differ only in their last Box's length"
                raise ConfigError("env", f"one agent has {longest.describe()}, and another {own.describe()}; {rule}")
            raise ConfigError("network.branching", "needs actions of the same sizes for all agents of a team")
    count = len(longest.sizes)
    parts = longest.parts if longest.bins else ()
    return ActionSpec(longest.sizes, (0,) * count, (count,), branched=True, parts=parts, bins=longest.bins)
