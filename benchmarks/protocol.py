"""What the protocol of `env.command` costs: 8 processes of a trivial game, against the same game in process."""

import argparse
import sys
import tempfile
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np

import rlrun
from benchmarks import trivial_game
from benchmarks.harness import against, print_table

SECONDS = 5
LANES = 8
LEAST_SHARE = 0.5
IN_PROCESS = {"factory": "benchmarks.protocol:Trivial"}
LIVE = {"command": [sys.executable, trivial_game.__file__]}
SAME_AGENT = {"network.action_ids": True}
ROWS: dict[str, dict[str, Any]] = {
    "the same agent": SAME_AGENT,
    "the same agent, with no updates": SAME_AGENT | {"algorithm.learning_starts": 10**9},
    "each one's default agent": {},
}


class Trivial(gym.Env[Any, Any]):
    observation_space, action_space, steps = gym.spaces.Box(0, 1, (4,)), gym.spaces.Discrete(2), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.steps = 0
        return np.array(trivial_game.observe(0), np.float32), {}

    def step(self, action: Any) -> Any:
        earned, self.steps = trivial_game.reward(self.steps, action), self.steps + 1
        return (
            np.array(trivial_game.observe(self.steps), np.float32),
            earned,
            self.steps == trivial_game.LENGTH,
            False,
            {},
        )


def rate(env: dict[str, Any], settings: dict[str, Any], seed: int) -> float:
    config = {"seed": seed, "device": "cpu", "env": env | {"num_envs": LANES}, "train": {"time_limit": SECONDS}}
    with tempfile.TemporaryDirectory() as out:
        overrides = settings | {"eval.episodes": 0, "algorithm.epsilon": 0.05}
        return rlrun.train(config, overrides, out, listener=lambda event: None).steps_per_second


def row(name: str, rounds: int) -> tuple[str, ...]:
    pairs = [(rate(IN_PROCESS, ROWS[name], seed), rate(LIVE, ROWS[name], seed)) for seed in range(rounds)]
    rates = (f"{median(own):,.0f}" for own in zip(*pairs, strict=True))
    return name, *rates, against(median(live / own for own, live in pairs), LEAST_SHARE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print_table("Steps a second", ("with", "in process", "env.command", "ratio"), (row(name, rounds) for name in ROWS))


if __name__ == "__main__":
    main()
