"""The figures that a diagnosis is made from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlrun.config.schema import Config
from rlrun.evaluation.selection.baseline import Baseline
from rlrun.evaluation.selection.best import Endings
from rlrun.records import Array

LIMITS = ("steps", "episodes", "time_limit")


class Rewards(NamedTuple):
    """The least and the greatest reward of one agent, where it went on and where it terminated.

    A kind of step that never occurred has (inf, -inf), and a run that kept no record has (-inf, inf).
    """

    going_on: tuple[float, float]
    terminal: tuple[float, float]

    @property
    def least(self) -> float:
        return min(self.going_on[0], self.terminal[0])

    @property
    def greatest(self) -> float:
        return max(self.going_on[1], self.terminal[1])

    @property
    def has_terminated(self) -> bool:
        return self.terminal[1] > -math.inf


class Series(NamedTuple):
    """Means over stretches of a run. Each ends at its `step`, and is over `weight` episodes or updates."""

    step: Array
    weight: Array
    mean: Array

    def between(self, first: float, last: float) -> "Series":
        chosen = (self.step > first) & (self.step <= last)
        return Series(self.step[chosen], self.weight[chosen], self.mean[chosen])

    def average(self) -> float:
        """Is NaN for an empty series, so that every comparison with it is false."""
        return float(np.average(self.mean, weights=self.weight)) if len(self.mean) else math.nan


@dataclass(frozen=True)
class Figures:
    config: Config
    stopped: str | None
    """As in the run's result, or None while the run goes on."""
    share_done: float | None
    steps: int
    updates: int
    episodes: int
    final_epsilon: float | None
    """At the end of the run. It is None while that cannot be foreseen, and offline."""
    raw_rewards: Rewards
    shaped_rewards: Rewards
    value_unit: float
    agents: int
    actions: int
    returns: Series
    values: Series
    """The mean Q-value of the batches, in units of the shaped reward."""
    evaluations: Series
    best_return: float | None
    dead_share: float | None
    endings: Endings
    """How the episodes of the best weights ended."""
    has_exact_returns: bool
    optimal_return: float | None = None
    reward_threshold: float | None = None
    """The return at which Gymnasium calls the task solved."""
    best_error: float = 0.0
    evaluation_error: float = 0.0
    """The standard error that the best weights would have in one evaluation."""
    best_success: float | None = None
    """The highest rate of success in an evaluation."""
    random_play: Baseline | None = None
    has_opposing_sides: bool = False
    clocks: Sequence[str] = ()
    """Names the inputs that move one way across episodes."""
    largest_bonus: float = 0.0
    """The weight of `algorithm.novelty`."""
    env_seconds: float = 0.0
    loop_seconds: float = 0.0
    """The time spent on the environment, acting, storing and learning."""


def series_of(rows: Sequence[dict[str, Any]], key: str, counted: str, step_after: Callable[[int], int]) -> Series:
    """Reads a mean from the rows of metrics.jsonl, with one entry for each log interval.

    A stop adds a row between two intervals. Joining it to the next one gives the series of an unbroken run.
    """
    entries = []
    due = step_after(0)
    before = count = 0
    total = 0.0
    for row in rows:
        added = row.get(counted, before) - before
        before += added
        if key in row:
            count += added
            total += added * row[key]
        if row["step"] >= due or row is rows[-1]:
            if count:
                entries.append((row["step"], count, total / count))
            due = step_after(row["step"])
            count = 0
            total = 0.0
    return Series(*np.array(entries).reshape(-1, 3).T)


def evaluations_of(rows: Sequence[dict[str, Any]], step_after: Callable[[int], int], best_step: int | None) -> Series:
    """Leaves out the closing evaluations of earlier commands, unless one of them chose the best weights."""
    entries = []
    due = step_after(0)
    for row in rows:
        if "eval_return" in row and (row["step"] >= due or row["step"] == best_step or row is rows[-1]):
            entries.append((row["step"], 1, row["eval_return"]))
            due = step_after(row["step"])
    return Series(*np.array(entries).reshape(-1, 3).T)
