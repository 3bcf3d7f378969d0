"""The plain records that pass between the parts: experience, progress events and results."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
StateDict = dict[str, Any]
"""What `state_dict()` returns and `load_state_dict()` takes: nested dicts of arrays and JSON values."""


class Rollout(NamedTuple):
    """T time steps of experience, `[T, lanes, agents, ...]`. A lane is one copy of the environment.

    The first four fields have T + 1 rows: row t is what the agents saw before time step t. Where a step ends an
    episode, the next row already belongs to the new episode, and the `final_` fields hold the old one's last
    observation. A field that a task lacks is None.
    """

    obs: Array
    legal: Array | None
    alive: Array | None
    """Which agents act next. In `final_alive`, which would have acted had the episode gone on."""
    global_state: Array | None
    """`[T + 1, lanes, 1, width]`."""
    action: Array
    """`[T, lanes, agents * branches]`. It is 0 for an agent that is not alive. Most actions have one branch."""
    reward: Array
    reward_weight: Array | None
    """How much of each agent's reward counts towards the team's. None means all of it."""
    terminal: Array
    """Whether the agent terminated, so that the value of what follows is 0."""
    episode_end: Array
    """`[T, lanes]`: whether the lane begins a new episode after this step."""
    episode_step: Array
    """`[T, lanes]`: the step's number in its episode, from 1. It is 0 where the lane made no transition.

    An episode that ends there is truncated at its last observation."""
    success: Array
    """Where an agent terminates or the episode ends: 1 or 0 as the environment reports, or -1 where it does not."""
    final_obs: Array
    final_legal: Array | None
    final_alive: Array | None
    final_global_state: Array | None
    info: Array | None = None
    """`[T, lanes, keys]`: where an episode ends, the numbers of `log.info`. One that is not reported is NaN."""
    player: Array | None = None
    """In a turn-based game, `[T + 1, lanes, 1]`: the seat that has the turn, and that the one agent stands for."""
    final_player: Array | None = None
    """Whose turn a truncation cut off, or `NOBODY`."""
    player_reward: Array | None = None
    """`[T, lanes, players]`: what the move paid each player."""
    player_terminal: Array | None = None

    @classmethod
    def empty(
        cls,
        length: int,
        lanes: int,
        agents: int,
        width: int,
        dtype: Any,
        mask_width: int | None,
        state_width: int = 0,
        branches: int = 1,
    ) -> Self:
        def observed(rows: int, prefix: str) -> dict[str, Any]:
            return {
                f"{prefix}obs": np.zeros((rows, lanes, agents, width), dtype),
                f"{prefix}legal": np.ones((rows, lanes, agents, mask_width), bool) if mask_width else None,
                f"{prefix}alive": np.ones((rows, lanes, agents), bool) if agents > 1 else None,
                f"{prefix}global_state": np.zeros((rows, lanes, 1, state_width), np.float32) if state_width else None,
            }

        return cls(
            **observed(length + 1, ""),
            **observed(length, "final_"),
            action=np.zeros((length, lanes, agents * branches), np.int64),
            reward=np.zeros((length, lanes, agents), np.float64),
            reward_weight=np.ones((length, lanes, agents), np.float64) if agents > 1 else None,
            terminal=np.zeros((length, lanes, agents), bool),
            episode_end=np.zeros((length, lanes), bool),
            episode_step=np.zeros((length, lanes), np.int64),
            success=np.zeros((length, lanes, agents), np.int8),
        )

    def with_players(self, players: int) -> "Rollout":
        length, lanes = self.episode_end.shape
        return self._replace(
            player=np.zeros((length + 1, lanes, 1), np.int64),
            final_player=np.zeros((length, lanes, 1), np.int64),
            player_reward=np.zeros((length, lanes, players)),
            player_terminal=np.zeros((length, lanes, players), bool),
        )

    def first(self, length: int) -> "Rollout":
        """Gives the first time steps, as views of the same memory."""
        dropped = len(self.action) - length
        return Rollout._make(None if field is None else field[: len(field) - dropped] for field in self)

    def of_lanes(self, lanes: range) -> "Rollout":
        """Gives some of the lanes, as views of the same memory."""
        return Rollout._make(None if field is None else field[:, lanes.start : lanes.stop] for field in self)

    def next_obs(self) -> Array:
        """Gives what each step led to, within its own episode."""
        return np.where(self.episode_end[:, :, None, None], self.final_obs, self.obs[1:])


class ActionRequest(NamedTuple):
    """What the actor asks of the network at one time step, `[lanes, agents, ...]`."""

    inputs: Array
    legal: Array | None
    noise: Array | None
    """`[lanes * agents, noise_width]`, for a noisy network."""
    is_greedy: Array
    """`[lanes, agents * branches]`, like `action`."""
    action: Array
    carry: Array | None = None
    """`[lanes, agents, memory_size]`, for a network with memory."""
    next_carry: Array | None = None


SelectActions = Callable[[ActionRequest], None]
"""Writes the best legal action into `action` wherever `is_greedy` is set, and `next_carry` everywhere."""
Capture = Callable[[Callable[[], None], str, dict[str, Any], dict[str, Any]], Callable[[], None]]
"""Takes work on static tensors, its name, the tensors that it overwrites, and those that it reads and changes.

Returns the same work, perhaps as a CUDA graph.
"""


def eagerly(work: Callable[[], None], *_: object) -> Callable[[], None]:
    return work


class StoredSteps(NamedTuple):
    """The steps to fit input scaling to: a replay's arrays, `[all slots, agents, ...]`, and the `slots` that count."""

    obs: Array
    global_state: Array | None
    slots: Array
    alive: Array
    """`[len(slots), agents]`."""


class Batch(NamedTuple):
    """Transitions to learn from, `[rows, agents, ...]`. The target is `reward + discount * value(next_obs)`.

    The last three fields are `[rows, reward groups]`. A reward group is an agent, or under a mixer the whole team.
    """

    slot: Array
    """`[rows]`: where in the replay each transition starts. It is the key for `update_priorities`."""
    frame_indices: Array
    """`[rows, stack]`: the slots that `obs` is stacked from, oldest first, or `BEFORE_EPISODE`."""
    next_frame_indices: Array
    obs: Array
    legal: Array | None
    alive: Array | None
    global_state: Array | None
    action: Array
    next_obs: Array
    next_legal: Array | None
    next_alive: Array | None
    next_global_state: Array | None
    reward: Array
    """The discounted sum of up to n rewards."""
    discount: Array
    """Gamma to the power of the number of those rewards, or 0 after termination.

    Under negamax it is negative where the other player has the turn in `next_obs`."""
    weight: Array | None
    """The importance weights that undo the bias of prioritized sampling."""


class SequenceBatch(NamedTuple):
    """Sequences to learn from, the longest first. The rows go time step by time step, and in each by sequence.

    Each observation has one row, so a sequence's last row starts no step. A batch is either padded, so that each time
    step has a row for each sequence, or packed, with all unused rows at its end. Fields that `Batch` has too are shaped
    as they are there.
    """

    slot: Array
    """`[sequences]`: where in the replay each one starts. It is the key for `update_priorities`."""
    carry: Array | None
    """`[sequences, agents, memory_size]`: what the actor remembered before the first step."""
    burn_in: Array
    """`[sequences]`: the number of steps that only refresh the carry."""
    offsets: Array
    """`[time steps + 1]`: each time step's first row, and then the number of rows in use."""
    next_row: Array
    """`[rows]`: the row that each row's step led to. A row that starts no step has itself."""
    frame_indices: Array
    obs: Array
    legal: Array | None
    alive: Array | None
    is_valued: Array | None
    """Under a mixer, whose values make up the team's for the step that led here: who is alive or was just truncated."""
    global_state: Array | None
    action: Array
    reward: Array
    discount: Array
    trace: Array
    """How much of the target comes from the next row's return. The rest comes from that row's value."""
    is_learned: Array
    """It is false for padding and burn-in, and for an independent learner that did not act."""
    weight: Array | None


BEFORE_EPISODE = -1
NOBODY = -1


@dataclass
class Counters:
    """How far a run has come. `steps` is in the unit of `train.steps`, and a time step steps every lane once."""

    steps: int = 0
    time_steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    """The run's time over all of its commands, as of the last cycle. It is kept only where a schedule follows it."""
    waited_time_steps: int = 0
    """Those for which epsilon has waited for a first reward."""


@dataclass(frozen=True)
class DiskArray:
    """An array of a `StateDict` that is left in its file, since it may not fit in memory twice."""

    path: Path
    offset: int
    shape: tuple[int, ...]

    def read_into(self, place: Array) -> None:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            if file.readinto(place.reshape(-1).view(np.uint8).data) != place.nbytes:
                raise EOFError(f"{self.path} has been cut short")


@dataclass(frozen=True)
class Notice:
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Reading:
    """How far the reading of logged episodes has come, in bytes on disk."""

    done: int
    total: int


@dataclass(frozen=True)
class Started:
    run: Path
    task: str
    device: str
    backend: str
    steps: int


@dataclass(frozen=True)
class Progress:
    steps: int
    episodes: int
    fraction: float | None  # of the nearest limit
    seconds_left: float | None
    steps_per_second: float
    epsilon: float | None  # None from logged episodes, where a step is an update
    loss: float | None
    eval_return: float | None
    returns: list[float]  # mean training returns, or from logged episodes the evaluations; oldest first
    validation: dict[str, float]
    info: dict[str, float] = dataclasses.field(default_factory=dict)
    """The latest `success` and keys of `log.info`, also as `eval_success` and `eval_KEY`."""


@dataclass(frozen=True)
class TextFrame:
    text: str
    episode: int
    step: int
    seconds: float  # how long it should stay on a screen


@dataclass(frozen=True)
class GridPolicy:
    """A policy on a map, `[rows, columns]`, and the moves that it made."""

    cells: Array  # S start, F free, H hole or cliff, G goal
    arrows: Array
    values: Array
    walks: list[str]


Event = Notice | Reading | Started | Progress | TextFrame | GridPolicy
Listener = Callable[[Event], None]


@dataclass(frozen=True)
class Finding:
    """One entry of a run's diagnosis: what went wrong, and which setting to try."""

    code: str
    text: str


@dataclass(frozen=True)
class TrainResult:
    run: str
    steps: int
    updates: int
    episodes: int
    seconds: float
    steps_per_second: float
    timing: dict[str, float]
    device: str
    backend: str
    stopped: str
    exact_resume: bool
    best_return: float | None
    best_step: int | None
    last_return: float | None
    validation: dict[str, float] | None = None  # from logged episodes, of the last weights
    metric: str = "return"  # what chose the best weights
    best_metric: float | None = None  # its value for them
    diagnosis: list[Finding] = dataclasses.field(default_factory=list)  # empty for a healthy run
    source: Literal["environment", "turn-based", "live", "logs"] = "environment"  # of the experience
    best_error: float | None = None  # the standard error of `best_return`, where two or more episodes gave it
    last_error: float | None = None
    best_episodes: int | None = None  # how many gave it. If `last_episodes` is as many, they were the same ones.
    last_episodes: int | None = None


@dataclass(frozen=True)
class EvalResult:
    run: str
    weights: str
    episodes: int
    mean_return: float
    std_return: float | None  # None where `eval.scorer` alone played
    mean_length: float | None
    capped: int
    returns: list[float]
    exact_return: float | None = None
    optimal_return: float | None = None
    score: float | None = None  # what `eval.scorer` said
    video: str | None = None
    success_rate: float | None = None  # None where the environment reports no `is_success`
    info: dict[str, float] | None = None  # the mean of each key of `log.info` that was reported

    def value(self, metric: str = "return") -> float | None:
        """Gives the figure that an `eval.metric` stands for. A score or an exact return goes before the mean."""
        if metric == "return":
            return next(value for value in (self.score, self.exact_return, self.mean_return) if value is not None)
        return self.success_rate if metric == "success" else (self.info or {}).get(metric)


@dataclass(frozen=True)
class EstimateResult:
    """The returns are of raw rewards, discounted by `gamma`. Nothing was played for them."""

    run: str
    weights: str
    estimated_return: float
    ci: list[float]  # the noise range: it covers the luck of the log and of fitting, and not the fit's bias
    logged_return: float
    coverage: float  # the share of the logged states in which the logs at times show the policy's action
    gamma: float
    episodes: int

    def value(self, metric: str = "estimated_return") -> float:
        return self.estimated_return


@dataclass
class CheckResult:
    """What random play showed of an environment. A figure is None if a problem came first or nothing gave it."""

    env: str
    spaces: dict[str, str] = dataclasses.field(default_factory=dict)
    steps: int = 0
    episodes: int = 0
    steps_per_second: float | None = None
    random_return: float | None = None
    mean_length: float | None = None
    input_range: list[float] | None = None
    reward_range: list[float] | None = None
    follows_seed: bool | None = None
    copies_agree: bool | None = None
    problems: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)


@dataclass(frozen=True)
class SeatResult:
    seat: int
    games: int
    wins: int
    draws: int
    losses: int
    score: float
    mean_return: float


@dataclass(frozen=True)
class MatchResult:
    """The figures are those of `a`. Its `score` is from 0 to 1, and `ci` is the score's 95% interval."""

    a: str
    b: str
    games: int
    wins: int
    draws: int
    losses: int
    score: float
    ci: list[float]
    by_seat: list[SeatResult]
    mean_return: float
    opening: int  # the random moves that began each game
    return_ci: list[float] | None = None  # of `mean_return`; it takes two deals
    scored_by: str = "wins"  # or `return` in a game of points, or `own_returns` in a cooperative one
    own_returns: list[float] | None = None  # in a cooperative game, what `a` and `b` each earn in all seats


@dataclass(frozen=True)
class PlayResult:
    run: str
    seat: int
    outcome: str  # the person's: win, draw, loss or quit
    returns: list[float]
    moves: list[Any]


@dataclass(frozen=True)
class CollectResult:
    run: str
    out: str
    episodes: int
    steps: int
    mean_return: float


@dataclass(frozen=True)
class ExportResult:
    weights: str
    out: str
    signature: list[str]  # how to call it
