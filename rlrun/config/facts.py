"""What a row of the table of defaults is, and what its condition may know."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from rlrun.config.schema import Config, NetworkConfig, Schedule
from rlrun.spaces.task import TaskSpec

LONG_RUN = 400_000  # steps


class TeamPlay(NamedTuple):
    """What random play shows of a team's game."""

    shares_reward: bool
    length: int | None
    """The steps of an episode, if most are truncated."""


class Facts(NamedTuple):
    """What is known beyond the config. A fact is None until it has been read, and where the run has no such thing."""

    inherited: NetworkConfig | None = None
    """The network of the weights that `train.init_from` names."""
    rollout_steps: int | None = None
    arenas: int | None = None
    steps: int | None = None
    lanes: int = 1
    given_batch_size: int | None = None
    logged_length: float | None = None
    """The mean number of steps in the logged episodes."""
    logged_players: int = 0
    """The seats in the logged episodes, if their lines name a `Player`."""
    has_axes: bool = False
    """Whether a live game has answered with `Axes`."""
    task: TaskSpec | None = None
    vector_lanes: int | None = None
    """If the environment is a Gymnasium `VectorEnv`: its lanes when it was asked for one."""
    suits_negamax: bool | None = None
    hides_nothing: bool = False
    categorical: bool | Literal["auto"] = "auto"
    """The value of `network.categorical` that gives the task's codes again."""
    has_goals: bool | None = None
    has_rare_rewards: bool | None = None
    team: TeamPlay | None = None


NO_FACTS = Facts()


class Taken(NamedTuple):
    """A value that is read from the facts. `words` stand for it in the docs."""

    words: str
    read: Callable[[Any], Any]


class Profile(NamedTuple):
    """Values by their dotted keys. With `replaces_auto`, they also take the place of `auto` and of null."""

    name: str
    applies: Callable[[Config, Facts], object]
    values: dict[str, Any]
    replaces_auto: bool = False
    needs_task: bool = False
    """Whether it asks about the environment, and sets keys that have a value without it."""


def dimensions(facts: Facts) -> int:
    """Counts the continuous dimensions of an action."""
    return sum(facts.task.action.is_binned) if facts.task else 0


def has_length(setting: float | Schedule) -> bool:
    return isinstance(setting, Schedule) and bool(setting.lengths)


def suits_lambda(config: Config) -> bool:
    return not (config.algorithm.n_step or config.data or config.network.head.type == "quantile")
