"""Measures `rlrun tune` with its own search: mending a bad rate on CartPole, and the gain on LunarLander."""

import argparse
import tempfile
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import rlrun
from benchmarks.harness import against, print_table
from rlrun.experiments.settings import label_of

SEEDS = 5
EPISODES = 100
UNSEEN_SEED = 2_000_000  # The seeds that chose the winner would flatter it, so these are others again.


class Case(NamedTuple):
    settings: dict[str, Any]
    trials: int
    least_return: float | None = None
    least_saving: float | None = None


CASES = {
    "cartpole": Case({"env.id": "CartPole-v1", "algorithm.lr": 1e-5, "train.steps": 20_000}, 30, 475, 0.333),
    "lunarlander": Case({"env.id": "LunarLander-v3", "train.steps": 50_000, "eval.every": 6250}, 40),
}


def unseen_returns(config: Any, settings: dict[str, Any], out: str, jobs: int | None) -> list[float]:
    seeded = {**settings, "seed": UNSEEN_SEED}
    return rlrun.sweep(config, seeded, seeds=SEEDS, episodes=EPISODES, jobs=jobs, out=out).groups[0].returns


def listed(returns: list[float], least: float | None = None) -> str:
    middle = against(median(returns), least) if least else f"{median(returns):.0f}"
    return f"{middle}: {', '.join(f'{value:.0f}' for value in returns)}"


def measure(name: str, seed: int, steps: int | None, jobs: int | None) -> tuple[object, ...]:
    case = CASES[name]
    settings = {**case.settings, "device": "cpu", "train.steps": steps or case.settings["train.steps"]}
    with tempfile.TemporaryDirectory() as out:
        started = perf_counter()
        result = rlrun.tune({"seed": seed}, settings, trials=case.trials, jobs=jobs, out=f"{out}/study")
        seconds = perf_counter() - started
        before = unseen_returns({}, settings, f"{out}/before", jobs)
        after = unseen_returns(result.config, {}, f"{out}/after", jobs)
    saved = 1 - result.steps / (case.trials * settings["train.steps"])
    print(f"{name}, seed {seed}: {label_of(result.best) or 'the starting config won'}", flush=True)
    return (
        f"{name}, {settings['train.steps']:,} steps",
        seed,
        f"{result.pruned} of {result.trials}",
        against(saved, case.least_saving) if case.least_saving else f"{saved:.2f}",
        listed(before),
        listed(after, case.least_return),
        f"{seconds:.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default both")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="one study for each")
    parser.add_argument("--steps", type=int, help="of each run, in place of the case's own")
    parser.add_argument("--jobs", type=int, default=1, help="with more than one, a study does not repeat exactly")
    flags = parser.parse_args()
    print_table(
        f"Tuning: the median and each of {SEEDS} unseen seeds, over {EPISODES} episodes",
        ("task", "seed", "pruned", "share of steps saved", "starting config", "best.yaml", "seconds"),
        [measure(name, seed, flags.steps, flags.jobs) for name in flags.cases or CASES for seed in flags.seeds],
    )


if __name__ == "__main__":
    main()
