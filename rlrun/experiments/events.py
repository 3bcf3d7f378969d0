"""The events that `sweep` and `tune` send to their listener, and their results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rlrun.api import pass_on_warnings
from rlrun.experiments.results import SharedFinding
from rlrun.records import Notice


@dataclass(frozen=True)
class SweepStarted:
    folder: str
    trials: int
    finished: int  # The number of trials that earlier commands finished.


@dataclass(frozen=True)
class TrialProgress:
    trial: str
    steps: int
    fraction: float | None
    steps_per_second: float
    eval_return: float | None


@dataclass(frozen=True)
class TrialEnded:
    """A trial with neither a value nor an error was stopped."""

    trial: str
    value: float | None = None
    error: str | None = None
    traceback: str = ""
    is_users_traceback: bool = False
    is_disk_fault: bool = False


@dataclass(frozen=True)
class SearchStarted:
    folder: str
    trials: int | None  # None if there is only a time limit.
    finished: int
    search: dict[str, str]
    best: float | None  # The best value among the trials that earlier commands finished.


@dataclass(frozen=True)
class SearchTrialEnded:
    """A trial of the search completed, or was pruned and has no value. Failed and stopped ones send `TrialEnded`."""

    trial: str
    overrides: dict[str, Any]
    steps: int
    value: float | None


SweepEvent = Notice | SweepStarted | TrialProgress | TrialEnded | SearchStarted | SearchTrialEnded
SweepListener = Callable[[SweepEvent], None]


def warn_of_problems(event: object) -> None:
    """The default listener, which turns failed trials and warning notices into Python warnings."""
    if isinstance(event, TrialEnded) and event.error:
        event = Notice(f"{event.trial} failed: {event.error}", is_warning=True)
    pass_on_warnings(event)


@dataclass(frozen=True)
class Group:
    """A grid point's finished trials."""

    overrides: dict[str, Any]
    seeds: list[int]
    runs: list[str]
    returns: list[float]
    iqm: float | None
    ci: tuple[float, float] | None
    overlaps: list[int]  # The ranks, from 1, of the groups whose intervals overlap this one's.
    diagnosis: list[SharedFinding] = field(default_factory=list)


@dataclass(frozen=True)
class Failure:
    run: str
    error: str


@dataclass(frozen=True)
class SweepResult:
    sweep: str
    groups: list[Group]  # The best group comes first.
    failed: list[Failure]
    unfinished: list[str]  # The runs that a signal stopped or kept from starting.
    estimated: bool = False  # Whether the figures are estimates from logged episodes.


@dataclass(frozen=True)
class Finalist(Group):
    """One of the configs that were compared on fresh seeds."""

    name: str = field(kw_only=True)


@dataclass(frozen=True)
class TuneResult:
    """The first three fields and `baseline` are None until a fresh seed has been run."""

    best: dict[str, Any] | None  # The winner's overrides, which are empty if the starting config won.
    config: str | None
    score: float | None
    baseline: float | None
    trials: int  # The number of trials that are complete, pruned or failed.
    pruned: int
    steps: int  # The steps of the search's trials, without the runs on fresh seeds.
    failed: list[Failure]
    finalists: list[Finalist]  # The winner comes first.
    importance: dict[str, float]
    study: str
    estimated: bool = False  # Whether the figures are estimates from logged episodes.
