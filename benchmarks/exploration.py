"""The defaults on tasks with rare rewards or goals, and in short runs. It prints every seed's score."""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import mean, median
from typing import Any, NamedTuple

import rlrun
from benchmarks.harness import print_table


class Goal(NamedTuple):
    """With `counts_successes`, the score is the share of the episodes that report a success or earn a reward."""

    env: dict[str, Any]
    limit: dict[str, int]
    least: float
    counts_successes: bool = False


def example(name: str, **kwargs: int) -> dict[str, Any]:
    return {"factory": f"examples.{name}", "kwargs": kwargs}


GOALS = {
    "deep-sea-20": Goal(example("deep_sea:DeepSea", size=20), {"episodes": 3000}, 0.99),
    "deep-sea-40": Goal(example("deep_sea:DeepSea", size=40), {"episodes": 10_000}, 0.99),
    "doorkey": Goal({"id": "envpool:MiniGrid-DoorKey-8x8-v0"}, {"steps": 150_000}, 0.9),
    "keycorridor": Goal({"id": "envpool:MiniGrid-KeyCorridorS3R2-v0"}, {"steps": 1_000_000}, 0.9, True),
    "multiroom": Goal({"id": "MiniGrid-MultiRoom-N4-S5-v0"}, {"steps": 1_000_000}, 0.9, True),
    "bits-15": Goal(example("goals:Bits", count=15), {"steps": 50_000}, 0.95, True),
    "bits-30": Goal(example("goals:Bits", count=30), {"steps": 300_000}, 0.95, True),
    "reach": Goal(example("goals:Reach"), {"steps": 30_000}, 0.95, True),
    "cartpole": Goal({"id": "CartPole-v1"}, {"steps": 3000}, 450),
    "acrobot": Goal({"id": "Acrobot-v1"}, {"steps": 8000}, -100),
}


def score_and_seconds(name: str, seed: int) -> tuple[float, float]:
    goal = GOALS[name]
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        run = rlrun.train({"env": goal.env, "train": goal.limit}, {"seed": seed, "device": "cpu"}, folder).run
        seconds = time.process_time() - started
        result = rlrun.evaluate(run, episodes=100)
    successes = mean(one > 0 for one in result.returns) if result.success_rate is None else result.success_rate
    return round(successes if goal.counts_successes else result.mean_return, 6), seconds


def row(name: str, seeds: int, pool: ProcessPoolExecutor) -> tuple[str, ...]:
    goal = GOALS[name]
    scores, seconds = zip(*pool.map(score_and_seconds, [name] * seeds, range(seeds)), strict=True)
    ((unit, count),) = goal.limit.items()
    middle = f"{median(scores):.4g}" + " (MISSES)" * (median(scores) < goal.least)
    each = ", ".join(f"{score:.4g}" for score in scores)
    return f"`{name}`", f"{count:,} {unit}", f"{goal.least:g}", middle, each, f"{median(seconds):.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(GOALS)}")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=2)
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(GOALS):
        parser.error(f"no such task: {', '.join(unknown)}")
    header = ("task", "budget", "goal", "median", "each seed, from 0", "seconds")
    with ProcessPoolExecutor(flags.jobs) as pool:
        rows = (row(name, flags.seeds, pool) for name in flags.names or GOALS)
        print_table("Rare rewards, goals and short runs", header, rows)


if __name__ == "__main__":
    main()
