"""What a command tells its listener while it works."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rlrun.records.arrays import Array


@dataclass(frozen=True)
class Notice:
    text: str
    is_warning: bool = False


@dataclass(frozen=True, kw_only=True)
class Waiting(Notice):
    """The command waits for a live game on this port. With `needs_person`, rlrun has not started the game itself."""

    port: int
    needs_person: bool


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
