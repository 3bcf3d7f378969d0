"""Times the whole `rlrun sweep` command over CartPole seeds with one job and with two. Needs two idle cores."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from benchmarks.harness import against, print_table

TARGET = 1.7


def timed_sweep(seeds: int, jobs: int, overrides: list[str]) -> tuple[float, list[bytes]]:
    """The seconds from launch to exit, and each seed's last weights."""
    with tempfile.TemporaryDirectory() as out:
        flags = ["--seeds", str(seeds), "--jobs", str(jobs), "--out", out]
        command = [sys.executable, "-m", "rlrun", "sweep", "cartpole", "device=cpu", *overrides, *flags]
        started = perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = perf_counter() - started
        if done.returncode:
            raise SystemExit(done.stderr)
        return seconds, [path.read_bytes() for path in sorted(Path(out).rglob("last.safetensors"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="of the cartpole config")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    timed_sweep(1, 1, [*flags.overrides, "train.steps=1"])  # no round pays for compiling
    rounds = []
    for _ in range(flags.rounds):
        (one, weights), (two, same_weights) = (timed_sweep(flags.seeds, jobs, flags.overrides) for jobs in (1, 2))
        if weights != same_weights:
            raise SystemExit("one job and two jobs ended with other weights")
        print(f"  one job {one:.1f} s, two jobs {two:.1f} s", file=sys.stderr)
        rounds.append((one, two, one / two))
    one, two, speed_up = map(median, zip(*rounds, strict=True))
    print_table(
        f"Seconds for a sweep of {flags.seeds} CartPole seeds, start-up included",
        ("`--jobs 1`", "`--jobs 2`", "speed-up"),
        [(f"{one:.1f}", f"{two:.1f}", against(speed_up, TARGET))],
    )


if __name__ == "__main__":
    main()
