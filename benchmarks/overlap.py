"""`train.overlap` on two cores, where stepping and learning cost alike."""

import argparse
import tempfile
from statistics import median

import rlrun
from benchmarks.harness import against, print_table
from benchmarks.workloads import PLAIN_AGENT

TIMES_PLAIN = 1.5
LEAST_SECONDS = 5
# LunarLander with cycles of three lengths. The updates in each are sized below to cost what its steps cost.
TRAIN_FREQS = (4, 16, 256)


def train(train_freq: int, batch_size: int, overlap: bool, seed: int, seconds: float) -> rlrun.TrainResult:
    updates = max(train_freq // 16, 1)
    algorithm = {"train_freq": train_freq, "gradient_steps": updates, "batch_size": batch_size, "epsilon": 0.1}
    config = {"seed": seed, "device": "cpu", "env": {"id": "LunarLander-v3"}, **PLAIN_AGENT}
    config["algorithm"] = PLAIN_AGENT["algorithm"] | algorithm
    with tempfile.TemporaryDirectory() as folder:
        return rlrun.train(config, {"train.time_limit": seconds, "train.overlap": overlap, "eval.episodes": 0}, folder)


def learning_share(result: rlrun.TrainResult) -> float:
    return result.timing["learn"] / result.seconds


def row(train_freq: int, rounds: int) -> tuple[object, ...]:
    batch_size = 128
    for seconds in (1, 1, LEAST_SECONDS, LEAST_SECONDS):  # Learning's share changes as a run goes on.
        share = learning_share(train(train_freq, batch_size, False, 0, seconds))
        batch_size = max(round(batch_size * (1 - share) / share), 1)
    pairs = [
        [train(train_freq, batch_size, flag, seed, LEAST_SECONDS) for flag in (False, True)] for seed in range(rounds)
    ]
    rates = (f"{median(run.steps_per_second for run in runs):,.0f}" for runs in zip(*pairs, strict=True))
    gain = median(overlapped.steps_per_second / plain.steps_per_second for plain, overlapped in pairs)
    return (
        train_freq,
        batch_size,
        f"{median(learning_share(plain) for plain, _ in pairs):.0%}",
        *rates,
        against(gain, TIMES_PLAIN),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each round has the next seed")
    flags = parser.parse_args()
    header = ("`train_freq`", "batch", "learning's share", "plain", "overlap", "ratio")
    print_table("Steps a second on LunarLander", header, (row(freq, flags.rounds) for freq in TRAIN_FREQS))
