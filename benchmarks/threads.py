"""The fused learner's updates with two threads against one, on an idle machine and on a busy one."""

import argparse
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from statistics import median

import rlrun
from benchmarks.harness import against, print_table
from benchmarks.workloads import PLAIN_AGENT
from rlrun.system.processes import usable_cores

GAINS = 1.6
KEEPS_WHEN_BUSY = 0.8
WIDE = {"network.hidden": [256, 256], "algorithm.batch_size": 256, "algorithm.train_freq": 16, "train.steps": 20_000}
AGENTS = {"plain DQN": PLAIN_AGENT, "the default agent": {}}


def updates_a_second(agent: dict[str, object], threads: int, seed: int) -> float:
    settings = WIDE | {"threads": threads, "seed": seed, "device": "cpu", "eval.episodes": 0}
    with tempfile.TemporaryDirectory() as folder:
        result = rlrun.train({"env": {"id": "CartPole-v1"}, **agent}, settings, folder)
    return result.updates / result.timing["learn"]


def row(name: str, other_processes: int, rounds: int) -> tuple[object, ...]:
    with ExitStack() as closers:
        for _ in range(other_processes):
            process = closers.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            closers.callback(process.kill)
        pairs = [[updates_a_second(AGENTS[name], threads, seed) for threads in (1, 2)] for seed in range(rounds)]
    rates = (f"{median(column):,.0f}" for column in zip(*pairs, strict=True))
    gain = median(two / one for one, two in pairs)
    return name, other_processes, *rates, against(gain, KEEPS_WHEN_BUSY if other_processes else GAINS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="each round has the next seed")
    rounds = parser.parse_args().rounds
    cases = [
        *((name, 0) for name in AGENTS),
        ("the default agent", usable_cores() - 1),
        ("the default agent", usable_cores()),
    ]
    header = ("agent", "other busy processes", "one thread", "two threads", "ratio")
    print_table("Updates a second of 256-256 with a batch of 256", header, (row(*case, rounds) for case in cases))


if __name__ == "__main__":
    main()
