"""Compares `eval --data` with real returns, for 12 policies from poor to good on Ledger and on CartPole."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import spearmanr

import rlrun
from benchmarks.harness import against, print_table
from examples.ledger import game

GAMMA = 0.99
LEAST_CORRELATION = 0.8
CARTPOLE = {"id": "CartPole-v1"}


class Case(NamedTuple):
    write_log: Callable[[Path, int], None]
    policies: Callable[[Path], Iterator[tuple[str, dict[str, Any]]]]  # the names and the settings of their runs
    real_returns: Callable[[str], tuple[float, float]]  # plain, and discounted


def train(settings: dict[str, Any], seed: int, out: Path) -> str:
    shared = {"device": "cpu", "seed": seed, "algorithm": {"gamma": GAMMA}, "eval": {"episodes": 0}}
    return rlrun.train(shared, settings, out, listener=lambda event: None).run


def from_log(log: Path, updates: tuple[int, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "imitation", {"data.path": log, "algorithm.imitation": True, "train.steps": 1000}
    yield from ((f"{count:,} updates", {"data.path": log, "train.steps": count}) for count in updates)


def ledger_returns(run: str) -> tuple[float, float]:
    policy = rlrun.load(run)
    episodes = (game._steps(lambda state, ids: policy.act(state, actions=ids), 999, deal) for deal in range(500))
    rewards = np.mean([[step[3] for step in steps] for steps in episodes], axis=0)
    return rewards.sum(), rewards @ GAMMA ** np.arange(game.DAYS)


def cartpole_log(log: Path, seed: int) -> None:
    player = train({"env": CARTPOLE, "train.steps": 20_000}, seed, log.with_name("player"))
    rlrun.collect(player, out=log, episodes=300, epsilon=0.6)


def cartpole_policies(log: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    yield from from_log(log, (10, 100, 300, 3000))
    for steps in (1100, 1500, 2000, 3000, 4000, 6000, 12_000):
        yield f"{steps:,} live steps", {"env": CARTPOLE, "train.steps": steps}


def cartpole_returns(run: str) -> tuple[float, float]:
    lengths = np.array(rlrun.evaluate(run, {"eval.env": CARTPOLE}, episodes=50).returns)
    return lengths.mean(), np.mean((1 - GAMMA**lengths) / (1 - GAMMA))


CASES = {
    "ledger": Case(
        lambda log, seed: game.export(log, 2000, seed),
        lambda log: from_log(log, (1, 30, 100, 200, 400, 700, 1000, 1500, 2500, 4000, 8000)),
        ledger_returns,
    ),
    "cartpole": Case(cartpole_log, cartpole_policies, cartpole_returns),
}


def measure(name: str, seed: int) -> None:
    case, figures = CASES[name], []

    def row(label: str, settings: dict[str, Any]) -> tuple[str, ...]:
        run = train(settings, seed, Path(scratch, label))
        found, (plain, discounted) = rlrun.evaluate(run, data=log, listener=lambda event: None), case.real_returns(run)
        figures.append((plain, discounted, found.estimated_return, *found.ci))
        estimate = "{:.3g} ({:.3g} to {:.3g})".format(found.estimated_return, *found.ci)
        return label, f"{plain:.3g}", f"{discounted:.3g}", estimate, f"{found.coverage:.2f}"

    with tempfile.TemporaryDirectory() as scratch:
        case.write_log(log := Path(scratch, "Data"), seed)
        header = ("policy", "return", "discounted", "estimate (noise range)", "coverage")
        print_table(f"{name}, seed {seed}", header, (row(*policy) for policy in case.policies(log)))
    plain, discounted, estimates, low, high = np.array(figures).T
    errors, inside = estimates - discounted, np.sum((low <= discounted) & (discounted <= high))
    print(f"\nRank correlation: {against(spearmanr(plain, estimates).statistic, LEAST_CORRELATION)}.")
    print(f"Error: mean {errors.mean():.3g}, mean size {abs(errors).mean():.3g}, largest {abs(errors).max():.3g}.")
    print(f"The noise range holds the real value for {inside} of {len(errors)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' and '.join(CASES)}")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    for name in flags.names or CASES:
        measure(name, flags.seed)


if __name__ == "__main__":
    main()
