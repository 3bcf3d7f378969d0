"""On one card: the time to solve Pong, and the CUDA graph against the eager update, the CPU and Stable-Baselines3."""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import mean

from benchmarks.harness import against, common_flags, measure, middle, pin_to_one_core, print_table, ratio
from benchmarks.workloads import WORKLOADS

TIMES_SB3 = 5
PONG_RETURN, PONG_GAMES, PONG_GOAL_SECONDS = 18, 20, 60


class SolvedError(Exception):
    """Ends the run from its listener."""


def pong(device: str, most_seconds: int) -> tuple[str, ...]:
    """The clock runs from the first step until the last games of training have the mean return."""
    import rlrun
    from rlrun.records import Event, Progress

    marks: list[tuple[float, int, float]] = []

    def watch(event: Event) -> None:
        if isinstance(event, Progress) and (not marks or time.perf_counter() > marks[-1][0] + 1):
            games = Path(run, "episodes.csv").read_text().splitlines()[1:][-PONG_GAMES:]
            marks.append(
                (time.perf_counter(), event.steps, mean([float(game.split(",")[3]) for game in games] or [-21]))
            )
            if len(marks) % 10 == 0:
                print(f"  Pong, step {event.steps:,}: mean return {marks[-1][2]:.1f}", file=sys.stderr, flush=True)
            if marks[-1][2] >= PONG_RETURN:
                raise SolvedError

    overrides = {"device": device, "train.time_limit": most_seconds, "eval.episodes": 0, "checkpoint.replay": False}
    with tempfile.TemporaryDirectory() as run, suppress(SolvedError):
        rlrun.train("pong-fast", overrides, run, listener=watch)
    seconds, steps, reached = marks[-1][0] - marks[0][0], marks[-1][1], marks[-1][2]
    verdict = "at most" if reached >= PONG_RETURN and seconds <= PONG_GOAL_SECONDS else "MISSES"
    return f"{os.cpu_count()}", f"{steps:,}", f"{reached:.1f}", f"{seconds:.0f} ({verdict} {PONG_GOAL_SECONDS})"


def updates(name: str, rivals: str, device: str, rounds: int) -> tuple[str, ...]:
    work, devices = WORKLOADS[name], {"sb3": device, "eager": device, "torch": device, "fused": "cpu"}
    found = [[measure(trainer, work, seed, rivals, devices[trainer]) for trainer in devices] for seed in range(rounds)]
    sb3, eager, graph, cpu = columns = list(map(list, zip(*found, strict=True)))
    rates = (f"{work.total_updates / middle(runs, 'seconds'):,.0f}" for runs in columns)
    return name, *rates, f"{ratio(graph, eager):.3g}", f"{ratio(graph, cpu):.3g}", against(ratio(graph, sb3), TIMES_SB3)


def main() -> None:
    parser = common_flags(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--pong-seconds", type=int, default=100, help="Pong stops after this long")
    parser.set_defaults(rounds=1)
    flags = parser.parse_args()
    header = ("cores", "steps", f"mean of {PONG_GAMES} games", "seconds")
    print_table(f"Pong until {PONG_RETURN} on {flags.device}", header, [pong(flags.device, flags.pong_seconds)])
    pin_to_one_core()
    print_table(
        f"Updates a second on {flags.device}",
        ("workload", "SB3", "eager", "graph", "fused on the CPU", "times eager", "times the CPU", "times SB3"),
        (updates(name, flags.rivals, flags.device, flags.rounds) for name in WORKLOADS),
    )


if __name__ == "__main__":
    main()
