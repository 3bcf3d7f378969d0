"""Two worker processes against none, on an environment that computes for 1 ms a step. Needs two free cores."""

import argparse
import tempfile
import time
from statistics import median
from typing import Any

import gymnasium as gym

import rlrun
from benchmarks.harness import against, print_table

STEPS = 8000
LANES = 8
GAINS = 1.6


class Costly(gym.Wrapper):
    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        until = time.thread_time() + 1e-3
        while time.thread_time() < until:
            pass
        return self.env.step(action)


def rate(workers: int, seed: int) -> float:
    env = {"factory": "benchmarks.workers:Costly", "num_envs": LANES, "workers": workers}
    config = {"seed": seed, "device": "cpu", "env": env, "train": {"steps": STEPS}, "eval": {"episodes": 0}}
    with tempfile.TemporaryDirectory() as folder:
        return rlrun.train(config, out=folder).steps_per_second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = [(rate(0, seed), rate(2, seed)) for seed in range(parser.parse_args().rounds)]
    rates = (f"{median(column):,.0f}" for column in zip(*rounds, strict=True))
    gain = against(median(two / none for none, two in rounds), GAINS)
    print_table(f"Steps a second with {LANES} lanes", ("no workers", "2 workers", "ratio"), [(*rates, gain)])


if __name__ == "__main__":
    main()
