"""Today's rlrun against the first release on the equal-work workloads, in paired rounds on one core."""

import argparse
import math
from dataclasses import replace
from statistics import geometric_mean

from benchmarks.harness import against, measure, middle, pin_to_one_core, print_table, ratio, unpacked_release
from benchmarks.workloads import WORKLOADS

KEEPS, MEAN_TIMES, LEAST_SECONDS = 0.95, 1.2, 5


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
    rows.append(("geometric mean", "", "", "", against(geometric_mean(ratios), MEAN_TIMES)))
    print_table("Steps a second, against the first release", ("workload", "steps", "then", "now", "ratio"), rows)


if __name__ == "__main__":
    main()
