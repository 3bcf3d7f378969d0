"""Keeps the best weights that a run's evaluations have found."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cmp_to_key
from typing import Any, NamedTuple

import numpy as np

from rlrun.records import Array, StateDict


class Endings(NamedTuple):
    """How the episodes of an evaluation ended. The diagnosis reads it."""

    looping: float = 0.0
    """The share that was cut off in a loop that earns nothing."""
    loop_reward: float = 0.0
    """The most that one of those loops earned a step."""
    lasting_reward: float | None = None
    """If no episode terminated, the least that one earned a step."""
    lost: float = 0.0
    """In a turn-based game, the share that was lost."""


@dataclass(frozen=True)
class Candidate:
    """Weights with their evaluation. `value` is the figure of `eval.metric`, and None if no episode reported it."""

    step: int
    weights: StateDict
    value: float | None
    mean_return: float | None
    values: list[float] = field(default_factory=list)
    """Each episode's value, or NaN. A score or an exact return has none."""
    mean_length: float = 0.0
    endings: Sequence[Any] = ()
    """The fields of `Endings`, which a checkpoint keeps as a list."""
    error: float | None = None
    """The standard error of `mean_return`. A score, an exact return and a single episode have none."""

    @property
    def is_inherited(self) -> bool:
        """Only the weights of `train.init_from` are evaluated before the first step."""
        return not self.step

    @property
    def varies(self) -> bool:
        values = [value for value in self.values if not math.isnan(value)]
        return bool(values) and not math.isclose(min(values), max(values))


class Choice(NamedTuple):
    """The best weights and the last, with figures from the same episodes."""

    best: Candidate
    last: Candidate


def mean_and_error(values: Array) -> tuple[float, float]:
    """Gives the mean and its standard error, without the values that are NaN. One value has an infinite error."""
    values = values[~np.isnan(values)]
    error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.inf
    return float(values.mean()) if len(values) else math.nan, float(error)


def ranked(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Puts the best first. The later weights win a tie, and values that differ only by rounding count as one."""

    def compare(one: Candidate, other: Candidate) -> int:
        ours, theirs = (-math.inf if each.value is None else each.value for each in (one, other))
        return other.step - one.step if math.isclose(ours, theirs, rel_tol=1e-12) else 1 if ours < theirs else -1

    return sorted(candidates, key=cmp_to_key(compare))


@dataclass
class BestModelTracker:
    weights: StateDict | None = None
    best_return: float | None = None
    best_step: int | None = None
    last_return: float | None = None
    last_step: int | None = None
    best_metric: float | None = None
    best_endings: Sequence[Any] = ()
    best_error: float | None = None
    last_error: float | None = None
    best_episodes: int | None = None
    last_episodes: int | None = None
    random_play: Sequence[float] = ()
    """The fields of a `Baseline`, where the run's end has measured one."""

    def choose(self, best: Candidate) -> None:
        self.weights, self.best_step, self.best_endings = best.weights, best.step, best.endings
        self.best_return, self.best_metric = best.mean_return, best.value
        self.best_error, self.best_episodes = best.error, len(best.values) or None

    def note_last(self, last: Candidate) -> None:
        self.last_return, self.last_step = last.mean_return, last.step
        self.last_error, self.last_episodes = last.error, len(last.values) or None
