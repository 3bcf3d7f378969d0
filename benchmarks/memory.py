"""The fused GRU against the torch learner's, on 16 sequences of 64 steps and 64 units, in paired rounds on one core."""

import argparse
import tempfile
from statistics import median

import rlrun
from benchmarks.harness import against, pin_to_one_core, print_table

TIMES = 3
SECONDS = 6
# Random play on Acrobot has episodes of 500 steps, so few sequences are short, which would favour the fused learner.
CONFIG = {
    "device": "cpu",
    "env": {"id": "Acrobot-v1"},
    "network": {"memory": "gru"},
    "algorithm": {"epsilon": 1.0, "learning_starts": 2000, "gradient_steps": 16},
    "eval": {"episodes": 0},
}


def updates_a_second(backend: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        overrides = {"backend": backend, "seed": seed, "train.time_limit": SECONDS}
        result = rlrun.train(CONFIG, overrides, out, listener=lambda event: None)
    return result.updates / result.timing["learn"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each round has the next seed")
    rounds = range(parser.parse_args().rounds)
    pin_to_one_core()
    pairs = [(updates_a_second("torch", seed), updates_a_second("fused", seed)) for seed in rounds]
    rates = (f"{median(own):.0f}" for own in zip(*pairs, strict=True))
    times = against(median(fused / torch for torch, fused in pairs), TIMES)
    print_table("Updates a second with memory", ("torch", "fused", "ratio"), [(*rates, times)])


if __name__ == "__main__":
    main()
