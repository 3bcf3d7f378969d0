"""Pong's seconds to a score of 18 on all cores, and an update's cost for still and for moving pictures."""

import argparse
import json
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import rlrun
from benchmarks.harness import print_table
from rlrun.config.settings import Settings
from rlrun.learners.devices import using_threads
from rlrun.learners.fused.products import has_bfloat16
from rlrun.training.builder import build_agent

SOLVED_AT = 18


class Static(gym.Env[np.ndarray, int]):
    """Every pixel changes at every step, so that no two patches are equal."""

    observation_space = gym.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.np_random.integers(256, size=(84, 84), dtype=np.uint8), 1.0, False, False, {}


def milliseconds_an_update(env: dict[str, Any], image_size: int, backend: str, dtype: str) -> str:
    network = {"image_size": image_size, "frame_stack": 4, "hidden": [512 if image_size == 84 else 256]}
    algorithm = {"batch_size": 32, "double": False, "train_freq": 200, "learning_starts": 0}
    config = {"env": env, "device": "cpu", "backend": backend, "network": network, "algorithm": algorithm}
    with ExitStack() as closers, using_threads(1):
        agent = build_agent(Settings(config, {"train": {"overlap": False, "conv_dtype": dtype}}), closers, print)
        agent.begin()
        for _ in range(3):
            agent.source.collect(agent.schedule.longest_rollout)
        agent.learn(3)
        started = time.thread_time()
        agent.learn(30)
        return f"{(time.thread_time() - started) / 30 * 1e3:.1f}"


def updates() -> None:
    envs = {"Pong": {"id": "pong", "api": "atari", "num_envs": 4}, "noise": {"factory": "benchmarks.pixels:Static"}}
    ways = list(product(("torch", "fused"), ("float32", "bfloat16") if has_bfloat16() else ("float32",)))
    rows = (
        (name, size, *(milliseconds_an_update(env, size, *way) for way in ways))
        for name, env in envs.items()
        for size in (42, 84)
    )
    print_table("Milliseconds for an update of 32", ("pictures", "`image_size`", *map(", ".join, ways)), rows)


def pong(seed: int, out: Path) -> tuple[object, ...]:
    """The time is that of the first evaluation to reach the score, with all evaluations before it."""
    result = rlrun.train("pong", {"seed": seed, "device": "cpu"}, out / str(seed))
    rows = map(json.loads, Path(result.run, "metrics.jsonl").read_text().splitlines())
    solved = next((row for row in rows if row.get("eval_return", 0) >= SOLVED_AT), None)
    until = (f"{solved['step']:,}", f"{solved['seconds']:.0f}") if solved else ("", "")
    return seed, *until, f"{result.seconds:.0f}", rlrun.evaluate(result.run, episodes=10).mean_return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="of Pong, which takes minutes for each")
    parser.add_argument("--out", type=Path, help="keep Pong's runs in this folder")
    flags = parser.parse_args()
    updates()
    with tempfile.TemporaryDirectory() as folder:
        header = ("seed", f"steps to {SOLVED_AT}", "seconds to that", "seconds in all", "score over 10 games")
        print_table("Pong", header, (pong(seed, flags.out or Path(folder)) for seed in range(flags.seeds)))


if __name__ == "__main__":
    main()
