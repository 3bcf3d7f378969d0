"""Trains rlrun's defaults and Stable-Baselines3's on each task of the suite, and prints every seed's score."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.harness import ONE_THREAD, print_table
from benchmarks.suite_tasks import TASKS

Run = tuple[str, str, int]  # the trainer, the task and the seed
Figures = dict[str, Any]


def measure(python: str, run: Run, results: Path | None) -> Figures:
    command = [python, "-m", "benchmarks.suite_runner", *map(str, run)]
    output = subprocess.run(command, env=os.environ | ONE_THREAD, stdout=subprocess.PIPE, text=True, check=True).stdout
    line = output.splitlines()[-1]  # Some environments greet on import.
    print(line, file=sys.stderr, flush=True)
    if results:
        with results.open("a") as file:
            print(line, file=file)
    figures: Figures = json.loads(line)
    return figures


def read_results(path: Path | None) -> dict[Run, Figures]:
    lines = path.read_text().splitlines() if path and path.exists() else []
    return {(one["trainer"], one["task"], one["seed"]): one for one in map(json.loads, lines)}


def scores_and_seconds(runs: list[Figures]) -> tuple[str, str]:
    if not runs or runs[0]["score"] is None:
        return "refuses the task" if runs else "", ""
    return ", ".join(f"{run['score']:.4g}" for run in runs), f"{median(run['seconds'] for run in runs):.0f}"


def row(name: str, ours: list[Figures], theirs: list[Figures]) -> tuple[str, ...]:
    task, middle = TASKS[name], median(run["score"] for run in ours)
    verdict = f"{middle:.4g} ({'needs' if middle >= task.target else 'MISSES'} {task.target:g})"
    findings = "; ".join(f"seed {run['seed']}: {', '.join(run['diagnosis'])}" for run in ours if run["diagnosis"])
    return f"`{name}`", f"{task.steps:,}", verdict, *scores_and_seconds(ours), *scores_and_seconds(theirs), findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(TASKS)}")
    parser.add_argument("--rivals", help="the Python that has Stable-Baselines3; without it only rlrun is trained")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rival-seeds", type=int, help="default: as many as --seeds")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--results", type=Path, help="a file that keeps each run's figures; those in it are not rerun")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(TASKS):
        parser.error(f"no such task: {', '.join(unknown)}")

    names, pythons = flags.names or list(TASKS), {"rlrun": sys.executable, "sb3": flags.rivals}
    seeds = {"rlrun": range(flags.seeds), "sb3": range((flags.rival_seeds or flags.seeds) if flags.rivals else 0)}
    done = read_results(flags.results)
    runs = [(trainer, name, seed) for trainer in seeds for seed in seeds[trainer] for name in names]
    missing = [run for run in runs if run not in done]
    with ThreadPoolExecutor(flags.jobs) as pool:
        done.update(
            zip(missing, pool.map(lambda run: measure(pythons[run[0]], run, flags.results), missing), strict=True)
        )

    def runs_of(trainer: str, name: str) -> list[Figures]:
        return [done[trainer, name, seed] for seed in seeds[trainer]]

    header = ("task", "steps", "median", "each seed", "seconds", "Stable-Baselines3", "seconds", "diagnosis")
    print_table("The defaults", header, (row(name, runs_of("rlrun", name), runs_of("sb3", name)) for name in names))


if __name__ == "__main__":
    main()
