"""Whole commands: the seconds outside the loop, and the seconds to a solved task. The kernels are in the cache."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median

from benchmarks.commits import unpacked
from benchmarks.harness import print_table

SOLVED_AT = {"frozenlake": 1, "cartpole": 475, "cartpole-compiled": 475}


def timed(source: Path | None, *arguments: str) -> tuple[float, dict[str, object]]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rlrun", "train", *arguments, "device=cpu", "--out", folder, "--json"]
        started = time.perf_counter()
        output = subprocess.run(command, cwd=source, capture_output=True, check=True).stdout
        return time.perf_counter() - started, json.loads(output)


def outside_the_loop(source: Path | None) -> float:
    seconds, result = timed(source, "frozenlake")
    return seconds - result["seconds"]


def to_solve(config: str, seed: int) -> str:
    seconds, result = timed(None, config, f"seed={seed}", f"train.stop_at_return={SOLVED_AT[config]}")
    return f"{seconds:.1f}" if result["stopped"] == "return" else "unsolved"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", help="also time `rlrun train frozenlake` at this commit")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    with unpacked(flags.commit) if flags.commit else nullcontext() as other:
        sources = {"this tree": None} | ({flags.commit: other} if other else {})
        _, *rounds = ([outside_the_loop(source) for source in sources.values()] for _ in range(flags.rounds + 1))
    medians = (f"{median(column):.2f}" for column in zip(*rounds, strict=True))
    print_table("Seconds of `rlrun train frozenlake` outside its loop", sources, [medians])
    for config in SOLVED_AT:
        timed(None, config, "train.steps=2000")  # fills the cache of kernels
    rows = (
        (f"`{config}`", enough, " / ".join(to_solve(config, seed) for seed in range(flags.rounds)))
        for config, enough in SOLVED_AT.items()
    )
    print_table("Seconds from the command's start to its end, for each seed", ("config", "solved at", "seconds"), rows)


if __name__ == "__main__":
    main()
