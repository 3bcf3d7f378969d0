"""This tree against any commit on the equal-work workloads, to within a percent or two.

Both sides run at once on one core, and their processor times are compared. So a drift in the machine's speed is the
same for both. Each side runs its own `benchmarks/contender.py`, so the form of that script's job must stay as it is.
"""

import argparse
import io
import math
import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.harness import against, contender_command, measure, pin_to_one_core, print_table
from benchmarks.workloads import WORKLOADS, Workload

KEEPS = 0.97
LEAST_SECONDS = 12


@contextmanager
def unpacked(commit: str) -> Iterator[Path]:
    """Yields a folder with the sources of a commit."""
    archive = subprocess.run(["git", "archive", commit], stdout=subprocess.PIPE, check=True).stdout
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        yield Path(folder)


def processor_seconds(work: Workload, seed: int, sources: tuple[Path | None, ...]) -> list[float]:
    command = contender_command("fused", work, seed)
    seconds = []
    for process in [subprocess.Popen(command, cwd=source, stdout=subprocess.DEVNULL) for source in sources]:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise SystemExit(f"a run of {work} ended with status {process.returncode}")
        seconds.append(usage.ru_utime + usage.ru_stime)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=3, help="each round has the next seed")
    parser.add_argument("--only", choices=WORKLOADS, action="append", help="run this workload alone")
    flags = parser.parse_args()
    rows = []
    pin_to_one_core()
    with unpacked(flags.commit) as other:
        for name in flags.only or WORKLOADS:
            short = WORKLOADS[name]
            sources = (other, None)
            ratios = []
            seconds = min(measure("fused", short, 0, "", source=source)["seconds"] for source in sources)
            long = replace(short, steps=short.steps * (1 + math.ceil(LEAST_SECONDS / seconds)))
            for seed in range(flags.rounds):
                # The short run's time is taken off, and with it the start-up.
                before, whole = (processor_seconds(work, seed, sources) for work in (short, long))
                ratios.append((whole[0] - before[0]) / (whole[1] - before[1]))
            rounds = ", ".join(f"{ratio:.3f}" for ratio in ratios)
            rows.append((name, f"{long.steps:,}", rounds, against(median(ratios), KEEPS)))
    print_table(f"This tree's speed as a share of {flags.commit}'s", ("workload", "steps", "rounds", "median"), rows)


if __name__ == "__main__":
    main()
