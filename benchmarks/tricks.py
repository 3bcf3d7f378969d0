"""What skipping zeros and sharing equal rows save in an update of shipped configs, in processor time.

Each config is trained briefly with and without the trick. The two learners then take turns at updates with a rate of 0.
Zeros are skipped only on AVX2, so those rows take its tiles on any processor.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from statistics import median, quantiles
from typing import Any, NamedTuple
from unittest.mock import patch

import rlrun
from benchmarks.harness import print_table
from rlrun.learners.fused.learner import FusedLearner

NEVER = 10**9
UPDATES_A_TURN = 100
SETTINGS = {"eval.episodes": 0, "device": "cpu"}


class Trick(NamedTuple):
    """`setting` patches both sides, and `off` the side without the trick. Names are below `rlrun.learners.fused`."""

    setting: dict[str, Any]
    off: dict[str, Any]
    steps_of: dict[str, int]


TRICKS = {
    "skipping zeros": Trick(
        {"products.vector_lanes": lambda: 8},
        {"products._FEWEST_TO_SKIP": NEVER},
        {"cartpole": 20_000, "lunarlander": 20_000, "minatar-breakout": 20_000},
    ),
    "equal rows": Trick({}, {"equal_rows._FEWEST_ROWS": NEVER}, {"tictactoe": 20_000, "connect-four": 50_000}),
}


def trained(config: str, steps: int, patches: dict[str, Any]) -> FusedLearner:
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(patch(f"rlrun.learners.fused.{name}", value))
        spy = patch.object(FusedLearner, "__init__", autospec=True, side_effect=FusedLearner.__init__)
        built = stack.enter_context(spy)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        rlrun.train(config, SETTINGS | {"train.steps": steps}, folder, listener=lambda _: None)
    return built.call_args.args[0]


def microseconds(learner: FusedLearner) -> float:
    started = time.thread_time()
    learner.learn(UPDATES_A_TURN, lr=0.0)
    return 1e6 * (time.thread_time() - started) / UPDATES_A_TURN


def row(name: str, config: str, rounds: int) -> tuple[str, ...]:
    setting, off, steps_of = TRICKS[name]
    learners = [trained(config, steps_of[config], patches) for patches in (setting, setting | off)]
    times = [list(map(microseconds, learners)) for _ in range(rounds)]
    low, middle, high = quantiles(slow / fast for fast, slow in times)
    sides = (f"{median(side):,.0f}" for side in zip(*times, strict=True))
    return name, config, *sides, f"{middle:.2f} ({low:.2f} to {high:.2f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    flags = parser.parse_args()
    rows = (row(name, config, flags.rounds) for name, trick in TRICKS.items() for config in trick.steps_of)
    print_table("Microseconds an update", ("trick", "config", "with", "without", "ratio (quartiles)"), rows)
