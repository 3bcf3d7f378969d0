"""Trains the shipped configs over seeds 0 to N-1 and prints every seed's score."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

import msgspec

import rlrun
from benchmarks import offline_data
from benchmarks.harness import print_table
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.experiments import sweep
from rlrun.experiments.results import final_of, summary_of, value_of


class Score(NamedTuple):
    best: float
    last: float
    length: float  # of the best weights' episodes
    seconds: float
    steps: int


@dataclass(frozen=True)
class Goal:
    config: str | dict[str, Any]
    seeds: int
    text: str
    is_met: Callable[[list[Score]], bool]
    also_shows: str | None = None
    episodes: int = 100
    overrides: dict[str, Any] = field(default_factory=dict)
    make_data: Callable[[Path], None] | None = None


def share(scores: list[Score], least: float, weights: str = "best") -> float:
    return mean(getattr(score, weights) >= least for score in scores)


def shortest_path(config: str, seeds: int) -> Goal:
    return Goal(
        config,
        seeds,
        "the 14-step path on all",
        lambda scores: all(s.best == 1 and s.length == 14 for s in scores),
        "length",
    )


def median_of(config: str, least: float, seeds: int = 5) -> Goal:
    return Goal(config, seeds, f"median {least}", lambda scores: median(score.best for score in scores) >= least)


def on_all(config: str, least: float, seeds: int = 2) -> Goal:
    return Goal(config, seeds, f"{least} on all", lambda scores: share(scores, least) == 1, episodes=500)


def offline(make_data: Callable[[Path], None], least: float | None, config: Any = None, **overrides: Any) -> Goal:
    """Evaluated once, at the end, so that the score's own deals choose nothing. Keyword `a__b` sets `a.b`."""
    settings = {"eval.every": 0, "eval.scorer": "benchmarks.offline_data:final_score"}
    settings |= {key.replace("__", "."): value for key, value in overrides.items()}
    goal = median_of(config or {}, least or -inf, seeds=3)
    return replace(goal, text=goal.text if least else "", overrides=settings, make_data=make_data)


def with_and_without_memory(config: str, least: float, seeds: int = 5, episodes: int = 100) -> dict[str, Goal]:
    """Without memory, the settings that would follow from it stay, and a batch has as many steps."""
    goal, settings = replace(median_of(config, least, seeds), episodes=episodes), resolve(Settings(config))
    forgetful = msgspec.to_builtins({"network": settings.network, "algorithm": settings.algorithm})
    forgetful["network"]["memory"] = "none"
    forgetful["algorithm"]["batch_size"] *= settings.algorithm.sequence_length
    return {config: goal, f"{config}-without": replace(goal, text="", overrides=forgetful)}


IN_TAXI = {"eval__scorer": None, "eval__env": {"id": "Taxi-v4"}}
IN_BAZAAR = {"eval__scorer": "benchmarks.offline_data:bazaar_score"}
GOALS = {
    "frozenlake": shortest_path("frozenlake", 10),
    "frozenlake-classic": shortest_path("frozenlake-classic", 5),
    "frozenlake-slippery": Goal(
        "frozenlake-slippery",
        5,
        "0.85 on all, median 0.88",
        lambda scores: share(scores, 0.85) == 1 and median(score.best for score in scores) >= 0.88,
    ),
    "taxi": Goal("taxi", 5, "7.9 on all", lambda scores: share(scores, 7.9) == 1),
    "cartpole": Goal(
        "cartpole",
        10,
        "475 on all, and with the last weights on 9 of 10",
        lambda scores: share(scores, 475) == 1 and share(scores, 475, "last") >= 0.9,
        "last",
    ),
    "acrobot": median_of("acrobot", -80),
    "mountaincar": median_of("mountaincar", -105),
    "lunarlander": median_of("lunarlander", 200),
    "minatar-breakout": Goal("minatar-breakout", 3, "9 on 2 of 3", lambda scores: share(scores, 9) > 0.66),
    **{
        f"minatar-pqn-{game.lower()}": replace(
            on_all("minatar-pqn", least), episodes=50, overrides={"env.id": f"MinAtar/{game}-v1"}
        )
        for game, least in (("Breakout", 25), ("SpaceInvaders", 90), ("Asterix", 20))
    },
    "orchard": median_of("orchard", 7.6, seeds=3),
    "pong": replace(median_of("pong", 18, seeds=3), episodes=10),
    "pong-fast": replace(median_of("pong-fast", 18, seeds=1), episodes=10),
    "boxing": replace(median_of("boxing", 50, seeds=1), episodes=10),
    "breakout": replace(median_of("breakout", 30, seeds=1), episodes=10),
    "cartpole-compiled": median_of("cartpole-compiled", 475),
    "snake": median_of("snake", 30, seeds=3),
    "cartpole-rainbow": median_of("cartpole-rainbow", 475, seeds=3),
    "cartpole-lanes": median_of("cartpole-lanes", 475),
    "frozenlake-lanes": median_of("frozenlake-lanes", 0.85),
    "dragon": on_all("dragon", 1.9, seeds=3),
    "lbf-vdn": on_all("lbf-vdn", 0.9),
    "lbf-qmix": on_all("lbf-qmix", 0.9, seeds=1),
    "spread-qmix": on_all("spread-qmix", -38),
    **with_and_without_memory("repeat-first", 0.95),
    **with_and_without_memory("repeat-previous", 0.95),
    **with_and_without_memory("position-cartpole", 0.95),
    **with_and_without_memory("count-recall", 0.5),
    **with_and_without_memory("minigrid-memory", 0.85),
    **with_and_without_memory("lbf-memory", 0.97, seeds=2, episodes=500),
    "ledger-defaults": offline(offline_data.half_random, 4.4),
    "ledger-tuned": offline(offline_data.half_random, 4.4, "offline"),
    "ledger-imitation": offline(offline_data.half_random, None, algorithm__imitation=True, train__steps=2000),
    "ledger-disguised": offline(offline_data.disguised, 3.6, eval__scorer="benchmarks.offline_data:disguised_score"),
    "ledger-narrow": offline(offline_data.narrow, 3.5),
    "taxi-2000": offline(partial(offline_data.taxi, 2000), 7.9, **IN_TAXI),
    "bazaar": offline(partial(offline_data.bazaar_log, 0.8), 0.95, **IN_BAZAAR),
    "bazaar-narrow": offline(partial(offline_data.bazaar_log, 0), None, **IN_BAZAAR),
}


def score(run: Path, with_last: bool) -> Score:
    best, summary = final_of(run), summary_of(run)
    last = value_of(rlrun.evaluate(run, episodes=best.episodes_asked, last=True)) if with_last else best.value
    return Score(best.value, last, best.evaluation["mean_length"], summary["seconds"], summary["steps"])


def row(name: str, seeds: int | None, jobs: int) -> tuple[str, ...]:
    goal = GOALS[name]
    with tempfile.TemporaryDirectory() as scratch:
        out, overrides = Path(scratch, "sweep"), {"seed": 0, "device": "cpu", **goal.overrides}
        if goal.make_data:
            goal.make_data(data := Path(scratch, "data"))
            overrides["data.path"] = str(data)
        result = sweep(goal.config, overrides, seeds=seeds or goal.seeds, jobs=jobs, episodes=goal.episodes, out=out)
        if result.failed:
            raise SystemExit(f"{name}: {result.failed[0].error}")
        (group,) = result.groups
        scores = [score(Path(run), goal.also_shows == "last") for run in group.runs]

    def listed(name: str) -> str:
        return ", ".join(f"{getattr(score, name):.4g}" for score in scores)

    figures = listed("best") + (f"; {goal.also_shows}: {listed(goal.also_shows)}" if goal.also_shows else "")
    seconds = f"{median(score.seconds for score in scores):.1f}"
    middle = f"{group.iqm:.4g}" + (" ({:.4g} to {:.4g})".format(*group.ci) if group.ci else "")
    verdict = "" if not goal.text else "met" if goal.is_met(scores) else "MISSED"
    return f"`{name}`", f"{scores[0].steps:,}", seconds, goal.text, verdict, middle, figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(GOALS)}")
    parser.add_argument("--seeds", type=int, help="default: as many as the goal names")
    parser.add_argument("--jobs", type=int, default=2)
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(GOALS):
        parser.error(f"no such config: {', '.join(unknown)}")
    header = ("config", "steps", "seconds", "goal", "", "IQM (95% interval)", "each seed's score, from seed 0")
    rows = (row(name, flags.seeds, flags.jobs) for name in flags.names or GOALS)
    print_table("Scores of the best weights", header, rows)


if __name__ == "__main__":
    main()
