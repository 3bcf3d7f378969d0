"""Each variant of the agent on the fused learner and on the torch learner, in paired rounds on one core.

Both sides run for the same time, so the faster one takes more steps. To give them the same kind of step throughout,
epsilon stays at its final value, the warm-up is short, and no episodes are played for evaluation.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import rlrun
from benchmarks.contender import Figures
from benchmarks.harness import common_flags, middle, pin_to_one_core, print_table, ratio
from benchmarks.workloads import EPSILON, PLAIN_AGENT, WARM_UP_STEPS
from examples.ledger import game

SECONDS = 5
CARTPOLE = {"env": {"id": "CartPole-v1"}, **PLAIN_AGENT}
PLAYING = {"algorithm.epsilon": EPSILON, "algorithm.learning_starts": WARM_UP_STEPS, "eval.episodes": 0}
BY_NOISE = PLAYING | {"algorithm.epsilon": 0.0}


class Row(NamedTuple):
    config: Any
    overrides: dict[str, Any]
    unit: str = "steps/s"


ROWS = {
    "defaults": Row({"env": CARTPOLE["env"]}, PLAYING),
    "munchausen": Row(CARTPOLE, PLAYING | {"algorithm.munchausen": True}),
    "quantiles": Row(CARTPOLE, PLAYING | {"network.head": {"type": "quantile"}}),
    "noisy": Row(CARTPOLE, BY_NOISE | {"network.noisy": True}),
    "cartpole-rainbow": Row("cartpole-rainbow", BY_NOISE),
    "dragon": Row("dragon", PLAYING, "updates/s of learn"),
    "lbf-qmix": Row("lbf-qmix", PLAYING, "updates/s of learn"),
    "minatar-breakout": Row("minatar-breakout", PLAYING),
    "offline": Row("offline", {"eval.every": 1000, "eval.episodes": 1, "algorithm.cql": 0}, "updates/s"),
}


def measured(row: Row, backend: str, seed: int) -> Figures:
    limits = {"train.steps": 10**9, "train.time_limit": SECONDS, "log.every": 1000}
    overrides = row.overrides | limits | {"seed": seed, "device": "cpu", "backend": backend}
    with tempfile.TemporaryDirectory() as folder:
        if row.config == "offline":
            game.export(Path(folder, "Data"), 2000, 0)
            overrides["data.path"] = f"{folder}/Data"
        result = rlrun.train(row.config, overrides, Path(folder, "run"), listener=lambda _: None)
    rates = {
        "steps/s": result.steps / result.seconds,
        "updates/s": result.updates / result.seconds,
        "updates/s of learn": result.updates / result.timing["learn"],
    }
    return {"rate": rates[row.unit]}


def qr_dqn(python: str, seed: int) -> Figures:
    return {"rate": float(subprocess.check_output([python, "-m", "benchmarks.qr_dqn", str(SECONDS), str(seed)]))}


def lines(flags: argparse.Namespace) -> Iterator[tuple[str, ...]]:
    for name in flags.only or ROWS:
        row = ROWS[name]
        fused, others = [], {name: []}
        for seed in range(flags.rounds):
            fused.append(measured(row, "fused", seed))
            others[name].append(measured(row, "torch", seed))
            if name == "quantiles":
                others.setdefault("sb3-contrib's QR-DQN", []).append(qr_dqn(flags.rivals, seed))
        for label, other in others.items():
            yield label, row.unit, f"{middle(other):,.0f}", f"{middle(fused):,.0f}", f"{ratio(fused, other):.3g}"


if __name__ == "__main__":
    parser = common_flags(__doc__)
    parser.add_argument("--only", choices=ROWS, action="append", help="run this row alone")
    pin_to_one_core()
    print_table("Variants", ("config", "unit", "torch", "fused", "ratio"), lines(parser.parse_args()))
