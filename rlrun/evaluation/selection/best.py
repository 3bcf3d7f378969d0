"""Weights with their scores, and the record of a run's best and last ones."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cmp_to_key
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlrun.records import StateDict


class Endings(NamedTuple):
    """How the episodes of an evaluation ended."""

    looping: float = 0.0
    """The share that was cut off in a loop that earns nothing."""
    loop_reward: float = 0.0
    """The highest reward per step among those loops."""
    lasting_reward: float | None = None
    """If no episode terminated, the lowest reward per step among them."""
    lost: float = 0.0
    """In a turn-based game, the share that was lost."""


@dataclass(frozen=True)
class ScoredWeights:
    """The weights of a step, and their results. `value` is the mean of `eval.metric`, or None if none was reported."""

    step: int
    weights: StateDict
    value: float | None
    mean_return: float | None
    values: list[float] = field(default_factory=list)
    """Each episode's value, or NaN. It is empty for a score or an exact return."""
    mean_length: float = 0.0
    endings: Sequence[Any] = ()
    """The fields of `Endings`, which a checkpoint keeps as a list."""
    error: float | None = None
    """The standard error of `mean_return`. It is None for a score, an exact return or a single episode."""
    side_returns: dict[str, float] | None = None
    exploitability: float | None = None
    """Where it is set, it ranks the weights in place of `value`."""

    @property
    def is_inherited(self) -> bool:
        """Whether they come from `train.init_from`. No others are evaluated at step 0."""
        return not self.step

    @property
    def varies(self) -> bool:
        values = [value for value in self.values if not math.isnan(value)]
        return bool(values) and not math.isclose(min(values), max(values))


def mean_and_error(values: ArrayLike) -> tuple[float, float]:
    """Gives the mean and its standard error, ignoring NaN. The error of a single value is infinite."""
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    error = known.std(ddof=1) / math.sqrt(len(known)) if len(known) > 1 else math.inf
    return float(known.mean()) if len(known) else math.nan, float(error)


def ranked(scored: Iterable[ScoredWeights]) -> list[ScoredWeights]:
    """Sorts by value, highest first. Later weights win a tie, and values that differ only by rounding are tied."""

    def compare(one: ScoredWeights, other: ScoredWeights) -> int:
        ours, theirs = (-math.inf if each.value is None else each.value for each in (one, other))
        if one.exploitability is not None and other.exploitability is not None:
            ours, theirs = -one.exploitability, -other.exploitability
        if math.isclose(ours, theirs, rel_tol=1e-12):
            return other.step - one.step
        return 1 if ours < theirs else -1

    return sorted(scored, key=cmp_to_key(compare))


@dataclass
class BestAndLast:
    """The best weights so far, and the results of those and of the last evaluated ones."""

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
    best_exploitability: float | None = None
    last_episodes: int | None = None
    random_play: Sequence[float] = ()
    """The fields of a `Baseline`, if one was measured at the run's end."""
    side_returns: dict[str, float] | None = None
    """Those of the best weights."""

    def set_best(self, best: ScoredWeights) -> None:
        self.weights = best.weights
        self.best_step = best.step
        self.best_return = best.mean_return
        self.best_error = best.error
        self.best_episodes = len(best.values) or None
        self.best_metric = best.value
        self.best_exploitability = best.exploitability
        self.best_endings = best.endings
        self.side_returns = best.side_returns

    def set_last(self, last: ScoredWeights) -> None:
        self.last_step = last.step
        self.last_return = last.mean_return
        self.last_error = last.error
        self.last_episodes = len(last.values) or None
