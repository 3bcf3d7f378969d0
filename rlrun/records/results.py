"""What the commands return."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal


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
    side_returns: dict[str, float] | None = None  # with `env.sides`, of the best weights
    exploitability: float | None = None  # of the best weights, where it chose them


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
    side_returns: dict[str, float] | None = None  # with `env.sides`. A side that learned met fixed opponents.
    agent_returns: dict[str, float] | None = None  # with `log.agent_returns`
    exploitability: float | None = None  # in a small game of OpenSpiel's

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
    side_returns: dict[str, float] | None = None  # with `env.sides`, where all that would learn act at random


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
    scored_by: str = "wins"  # or `return` in a game of points, or `own_returns` in a cooperative one, or `sides`
    own_returns: list[float] | None = None  # in a cooperative game, what `a` and `b` each earn in all seats
    side_returns: dict[str, float] | None = None  # with `env.sides`, what `a` earns on each side that it plays
    rival_returns: dict[str, float] | None = None  # what `b` earns in its place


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
