"""On one card: the time to solve Pong, updates a second against other ways, and the size from which the card wins."""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import mean, median

from benchmarks.harness import against, common_flags, measure, middle, pin_to_one_core, print_table, ratio
from benchmarks.workloads import WORKLOADS

TIMES_SB3 = 5
PONG_RETURN = 18
PONG_GAMES = 20
PONG_GOAL_SECONDS = 60
# Each has the width of two hidden layers, and the batch size.
SIZES = ((64, 32), (128, 128), (256, 64), (256, 256), (512, 128), (512, 256), (1024, 128), (1024, 512))
SECTIONS = ("pong", "updates", "size")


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


def speed_at(width: int, batch: int, device: str, seed: int, seconds: int) -> tuple[int, float]:
    """Gives the size that `device: auto` goes by, and the steps a second of CartPole with an update each 4 steps."""
    import rlrun
    from rlrun.config.resolve import resolve
    from rlrun.config.settings import Settings
    from rlrun.learners.devices import update_size

    config = {
        "seed": seed,
        "device": device,
        "env": {"id": "CartPole-v1"},
        "network": {"hidden": [width, width]},
        "algorithm": {"batch_size": batch, "train_freq": 4, "learning_starts": 100, "epsilon": 0.05},
        "train": {"time_limit": seconds},
        "eval": {"episodes": 0},
    }
    with tempfile.TemporaryDirectory() as run:
        result = rlrun.train(config, out=run, listener=lambda _: None)
        size = update_size(resolve(Settings(Path(run, "config.yaml"))), rlrun.load(run, last=True).network)
    return size, result.steps_per_second


def size(device: str, rounds: int, seconds: int) -> None:
    from rlrun.learners.devices import GPU_FROM

    ratios: dict[int, float] = {}

    def row(width: int, batch: int) -> tuple[str, ...]:
        found = [[speed_at(width, batch, one, seed, seconds) for one in ("cpu", device)] for seed in range(rounds)]
        update_size = found[0][0][0]
        ratios[update_size] = median(on_card / on_cpu for (_, on_cpu), (_, on_card) in found)
        rates = (f"{median(rate for _, rate in side):,.0f}" for side in zip(*found, strict=True))
        return f"{width}-{width}", f"{batch}", f"{update_size:,}", *rates, f"{ratios[update_size]:.3g}"

    speed_at(*SIZES[0], device, 0, 1)  # CUDA's libraries start on first use.
    header = ("hidden", "batch", "weights times rows", "CPU", device, "ratio")
    print_table("Steps a second by size", header, (row(*one) for one in SIZES))
    last_loss = max((one for one, gain in ratios.items() if gain <= 1), default=0)
    wins = [one for one in ratios if one > last_loss]
    verdict = f"from {min(wins):,} on" if wins else "not even at the largest size"
    print(f"\nThe card wins {verdict}. `device: auto` takes it from {GPU_FROM:,} on.")


def main() -> None:
    parser = common_flags(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--pong-seconds", type=int, default=100, help="Pong stops after this long")
    parser.add_argument("--size-seconds", type=int, default=5, help="each size runs this long on each device")
    parser.add_argument("--only", choices=SECTIONS, nargs="+", default=SECTIONS)
    parser.set_defaults(rounds=1)
    flags = parser.parse_args()
    if "pong" in flags.only:
        header = ("cores", "steps", f"mean of {PONG_GAMES} games", "seconds")
        print_table(f"Pong until {PONG_RETURN} on {flags.device}", header, [pong(flags.device, flags.pong_seconds)])
    pin_to_one_core()
    if "updates" in flags.only:
        print_table(
            f"Updates a second on {flags.device}",
            ("workload", "SB3", "eager", "graph", "fused on the CPU", "times eager", "times the CPU", "times SB3"),
            (updates(name, flags.rivals, flags.device, flags.rounds) for name in WORKLOADS),
        )
    if "size" in flags.only:
        size(flags.device, flags.rounds, flags.size_seconds)


if __name__ == "__main__":
    main()
