"""What a live game's protocol costs: 8 processes of a trivial game, against it in process and against 16 arenas."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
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
LEAST_GAIN = 5
IN_PROCESS = {"factory": "benchmarks.protocol:Trivial"}
LIVE = {"command": [sys.executable, trivial_game.__file__]}
SAME_AGENT = {"network.action_ids": True}
NO_UPDATES = SAME_AGENT | {"algorithm.learning_starts": 10**9}
CONNECTIONS: dict[str, dict[str, Any]] = {
    "8 processes": {},
    "1 process": {"num_envs": 1},
    "16 arenas over pipes": {"num_envs": 16, "arenas": 16},
    "16 arenas over a port": {"num_envs": 16, "arenas": 16, "port": 0},
}
ROWS: dict[str, dict[str, Any]] = {
    "the same agent": SAME_AGENT,
    "the same agent, with no updates": NO_UPDATES,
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
    config = {"seed": seed, "device": "cpu", "env": {"num_envs": LANES} | env, "train": {"time_limit": SECONDS}}
    with tempfile.TemporaryDirectory() as out:
        overrides = settings | {"eval.episodes": 0, "algorithm.epsilon": 0.05}
        return rlrun.train(config, overrides, out, listener=lambda event: None).steps_per_second


def row(name: str, rounds: int) -> tuple[str, ...]:
    pairs = [(rate(IN_PROCESS, ROWS[name], seed), rate(LIVE, ROWS[name], seed)) for seed in range(rounds)]
    rates = (f"{median(own):,.0f}" for own in zip(*pairs, strict=True))
    return name, *rates, against(median(live / own for own, live in pairs), LEAST_SHARE)


def connection_rows(rounds: int) -> Iterator[tuple[str, ...]]:
    """Each round measures all kinds in turn, and compares them with its own first."""
    measured = [[rate(LIVE | env, NO_UPDATES, seed) for env in CONNECTIONS.values()] for seed in range(rounds)]
    for place, (name, env) in enumerate(CONNECTIONS.items()):
        gain = median(rates[place] / rates[0] for rates in measured)
        ratio = against(gain, LEAST_GAIN) if "arenas" in env else f"{gain:.3g}"
        yield name, f"{median(rates[place] for rates in measured):,.0f}", ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--arenas-only", action="store_true")
    options = parser.parse_args()
    if not options.arenas_only:
        rows = (row(name, options.rounds) for name in ROWS)
        print_table("Steps a second", ("with", "in process", "env.command", "ratio"), rows)
    print_table("Without updates", ("game", "steps a second", "ratio"), connection_rows(options.rounds))


if __name__ == "__main__":
    main()
