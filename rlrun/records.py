"""The plain records that pass between the parts: experience, progress events and results."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
StateDict = dict[str, Any]
"""What `state()` returns and `restore()` takes: nested dicts of arrays and JSON values."""


class Rollout(NamedTuple):
    """A chunk of experience, `[ticks, lanes, agents, ...]`. A tick steps every lane once.

    The first four have one more row than the rest: row t is what the agents saw before tick t. Where a tick
    ends an episode, the next row is already the new episode's, and `final_*` holds the old one's last.
    """

    obs: Array
    legal: Array | None
    alive: Array | None  # who acts next; in `final_alive`, who would have
    global_state: Array | None  # [rows, lanes, 1, width]: the team's global state
    action: Array  # 0 for an agent that is not alive
    reward: Array  # raw
    reward_weight: Array | None  # how much of each agent's reward counts for the team's; None for all of it
    terminal: Array  # nothing follows for this agent
    episode_end: Array  # [ticks, lanes]: this lane starts anew
    episode_step: (
        Array  # [ticks, lanes]: the step's number in its episode, from 1; 0 where a lane did nothing but reset
    )
    success: Array  # [ticks, lanes], at an episode's end: 1 or 0 as the environment says, -1 where it does not
    final_obs: Array
    final_legal: Array | None
    final_alive: Array | None
    final_global_state: Array | None

    @classmethod
    def empty(
        cls, ticks: int, lanes: int, agents: int, width: int, dtype: Any, mask_width: int | None, state_width: int = 0
    ) -> Self:
        def sights(rows: int, prefix: str) -> dict[str, Any]:
            return {
                f"{prefix}obs": np.zeros((rows, lanes, agents, width), dtype),
                f"{prefix}legal": np.ones((rows, lanes, agents, mask_width), bool) if mask_width else None,
                f"{prefix}alive": np.ones((rows, lanes, agents), bool) if agents > 1 else None,
                f"{prefix}global_state": np.zeros((rows, lanes, 1, state_width), np.float32) if state_width else None,
            }

        return cls(
            **sights(ticks + 1, ""),
            **sights(ticks, "final_"),
            action=np.zeros((ticks, lanes, agents), np.int64),
            reward=np.zeros((ticks, lanes, agents), np.float64),
            reward_weight=np.ones((ticks, lanes, agents), np.float64) if agents > 1 else None,
            terminal=np.zeros((ticks, lanes, agents), bool),
            episode_end=np.zeros((ticks, lanes), bool),
            episode_step=np.zeros((ticks, lanes), np.int64),
            success=np.zeros((ticks, lanes), np.int8),
        )

    def carry_over(self, ticks: int) -> None:
        """Begin the next chunk where one of `ticks` ticks ended."""
        self.obs[0] = self.obs[ticks]
        if self.legal is not None:
            self.legal[0] = self.legal[ticks]
        if self.alive is not None:
            self.alive[0] = self.alive[ticks]
        if self.global_state is not None:
            self.global_state[0] = self.global_state[ticks]

    def of_lanes(self, lanes: range) -> "Rollout":
        """Views of the same memory."""
        views: list[Any] = [None if field is None else field[:, lanes.start : lanes.stop] for field in self]
        return Rollout(*views)

    def next_obs(self, ticks: int) -> Array:
        """What each step led to, within its own episode."""
        return np.where(self.episode_end[:ticks, :, None, None], self.final_obs[:ticks], self.obs[1 : ticks + 1])


class InputLayout(NamedTuple):
    """A row as the network takes it: observations, oldest first, then flags of 0 or 1 in the same dtype."""

    stack: int = 1
    names: int = 0  # flags for which agent this is
    last_actions: int = 0  # flags for what it did last

    @property
    def flags(self) -> int:
        return self.names + self.last_actions


class Seen(NamedTuple):
    """Stored steps to fit input scaling to, `[rows, agents, ...]`."""

    obs: Array
    alive: Array
    state: Array | None


class Batch(NamedTuple):
    """Transitions to learn from, `[rows, agents, ...]`. The target is `reward + discount * value(next_obs)`.

    The last four are `[rows, units]`. A unit is what learns from one reward: an agent, or under a mixer the team.
    """

    slot: Array  # [rows]: where in the replay the transition starts
    history: Array  # [rows, stack]: the slots that `obs` is stacked from, oldest first
    next_history: Array
    obs: Array
    legal: Array | None
    alive: Array | None
    state: Array | None
    action: Array
    next_obs: Array
    next_legal: Array | None
    next_alive: Array | None
    next_state: Array | None
    reward: Array  # the discounted sum over the window
    discount: Array  # gamma to the window's length, or 0 after termination
    weight: Array | None  # undoes the bias of a prioritized draw
    error: Array  # for the learner to fill in


BEFORE_EPISODE = -1
"""In a history: no slot, because the episode had not begun."""


@dataclass(frozen=True)
class DiskArray:
    """An array of a `State` that is left in its file, since it may be too large to hold twice."""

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
