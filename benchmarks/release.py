"""Today's rlrun against the first release, in equal work and in compiling, in paired rounds on one core."""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.harness import against, measure, middle, pin_to_one_core, print_table, ratio, unpacked_release
from benchmarks.workloads import WORKLOADS

KEEPS, MEAN_TIMES, LEAST_SECONDS, COMPILES_TIMES = 0.95, 1.2, 5, 2
FIRST_RUN = """
import rlrun
rlrun.train({"env": {"id": "CartPole-v1"}, "train": {"steps": 1500}, "eval": {"episodes": 0}}, listener=lambda _: None)
"""


def seconds_compiling(source: Path) -> float:
    """How much longer the default agent's first run takes than its second."""
    with tempfile.TemporaryDirectory() as folder:
        environment, times = os.environ | {"PYTHONPATH": str(source), "NUMBA_CACHE_DIR": folder}, [time.perf_counter()]
        for _ in range(2):
            subprocess.run([sys.executable, "-c", FIRST_RUN], cwd=folder, env=environment, check=True)
            times.append(time.perf_counter())
    return (times[1] - times[0]) - (times[2] - times[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each round has the next seed")
    parser.add_argument("--only", choices=WORKLOADS, action="append", help="run this workload alone")
    flags, rows, ratios = parser.parse_args(), [], []
    pin_to_one_core()
    with unpacked_release() as release:
        for name in flags.only or WORKLOADS:
            # A first run on each side fills its cache of kernels, and tells how many steps take long enough.
            work = WORKLOADS[name]
            seconds = min(measure("fused", work, 0, "", source=source)["seconds"] for source in (release, None))
            work = replace(work, steps=work.steps * math.ceil(1.25 * LEAST_SECONDS / seconds))
            rounds = [
                [measure("fused", work, seed, "", source=source) for source in (release, None)]
                for seed in range(flags.rounds)
            ]
            old, new = map(list, zip(*rounds, strict=True))
            ratios.append(ratio(new, old))
            rows.append(
                (name, f"{work.steps:,}", f"{middle(old):,.0f}", f"{middle(new):,.0f}", against(ratios[-1], KEEPS))
            )
        sources = () if flags.only else (release, Path(__file__).parent.parent)
        compiling = [[seconds_compiling(source) for source in sources] for _ in range(flags.rounds)]
    rows.append(("geometric mean", "", "", "", against(geometric_mean(ratios), MEAN_TIMES)))
    print_table("Steps a second, against the first release", ("workload", "steps", "then", "now", "ratio"), rows)
    if not flags.only:
        seconds = [f"{median(side):.1f}" for side in zip(*compiling, strict=True)]
        times = against(median(then / now for then, now in compiling), COMPILES_TIMES)
        print_table("Seconds of compiling for the default agent", ("then", "now", "ratio"), [(*seconds, times)])


if __name__ == "__main__":
    main()
