"""Trains against Ledger's C# program, from nothing and with its logs, and plays each exported policy inside it."""

import argparse
import tempfile
from math import inf
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import rlrun
from benchmarks.harness import against, print_table
from examples.ledger import csharp
from rlrun.config.settings import laid_over
from rlrun.store.logger import read_metrics

STEPS = 100_000
STEPS_WITH_LOGS = 20_000
GOAL = 4.7
GOOD = 4.5
DEALS = 500, 999  # their number and their seed


class Outcome(NamedTuple):
    score: float  # of the last weights, so that the deals have chosen nothing
    lowest: float  # of the evaluations
    steps_to_good: float
    seconds: float


def train(program: list[str], folder: Path, settings: dict[str, Any], changes: list[str]) -> Outcome:
    config = {
        "device": "cpu",
        "env": {"command": [*program, "--serve"], "num_envs": 4},
        "eval": {"scorer": "benchmarks.offline_data:final_score", "every": settings["train.steps"] // 40},
    }
    result = rlrun.train(laid_over(config, settings), changes, folder, listener=lambda event: None)
    curve = {row["step"]: row["eval_return"] for row in read_metrics(folder / "metrics.jsonl") if "eval_return" in row}
    reached = min((step for step, score in curve.items() if score >= GOOD), default=inf)
    score = csharp.mean_return(folder / "last.safetensors", folder / "game", *DEALS)
    return Outcome(score, min(curve.values()), reached, result.seconds - result.timing["eval"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings to change")
    flags, found = parser.parse_args(), dict[str, list[Outcome]]()
    with tempfile.TemporaryDirectory() as scratch:
        program, data, offline = csharp.build_ledger(Path(scratch, "game")), f"{scratch}/Data", f"{scratch}/offline"
        csharp.output_of([*program, data, "2000", "0"])
        rlrun.train({"device": "cpu", "data": {"path": data}, "eval": {"episodes": 0}}, out=offline)
        starts: dict[str, dict[str, Any]] = {
            "nothing": {"train.steps": STEPS},
            "the logs, as `data`": {"train.steps": STEPS_WITH_LOGS, "data.path": data},
            "offline weights": {"train.steps": STEPS_WITH_LOGS, "train.init_from": offline},
        }

        def row(number: int, name: str) -> tuple[str, ...]:
            found[name] = [
                train(program, Path(scratch, f"{number}-{seed}"), starts[name] | {"seed": seed}, flags.set)
                for seed in flags.seeds
            ]
            scores, lowest, steps, seconds = zip(*found[name], strict=True)
            listed = (
                ", ".join(f"{value:{form}}" for value in own)
                for own, form in ((scores, ".3g"), (lowest, ".3g"), (steps, ","))
            )
            return name, f"{starts[name]['train.steps']:,}", *listed, f"{median(seconds):.0f}"

        header = ("from", "live steps", "each seed's score", "its lowest evaluation", f"steps to {GOOD}", "seconds")
        print_table("Ledger, live", header, (row(*numbered) for numbered in enumerate(starts)))
    alone, taught, _ = (median(outcome.steps_to_good for outcome in own) for own in found.values())
    print(f"\nFrom nothing, the median is {against(median(one.score for one in found['nothing']), GOAL)}.")
    print(f"The logs divide the steps to {GOOD} by {against(alone / taught, 3)}.")


if __name__ == "__main__":
    main()
