"""The defaults for teams, on foraging, on MPE's games, with two sides and at another size. It prints every seed."""

import argparse
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import rlrun
from benchmarks.harness import print_table

EPISODES = 300
PURSUIT = {"factory": "examples.pursuit:Pursuit", "api": "pettingzoo"}
TAG_SIDES = {"hunters": ["adversary_*"], "prey": ["agent_*"]}


class Goal(NamedTuple):
    """`measure` trains with a seed for `steps`, and gives its figures by their names."""

    measure: Callable[[int, int], dict[str, float]]
    steps: int
    asked: str


def trained(env: dict[str, Any], steps: int, seed: int, folder: str, **sections: Any) -> str:
    config = {"env": env, "train": {"steps": steps}, **sections}
    return rlrun.train(config, {"seed": seed, "device": "cpu"}, folder).run


def team_return(env: dict[str, Any], steps: int, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return {"return": rlrun.evaluate(trained(env, steps, seed, folder), episodes=EPISODES).mean_return}


def tag(steps: int, seed: int) -> dict[str, float]:
    """Gives what each side earns against a random one, and what it earns there at random."""
    with tempfile.TemporaryDirectory() as folder:
        run = trained(mpe("tag") | {"sides": TAG_SIDES}, steps, seed, folder)
        learned = rlrun.evaluate(run, episodes=EPISODES).side_returns
        at_random = rlrun.match("random", "random", run=run, games=4 * EPISODES, seed=0).side_returns
    assert learned and at_random
    return learned | {f"random {side}": earned for side, earned in at_random.items()}


def other_size(steps: int, seed: int) -> dict[str, float]:
    figures = {}
    for size in (8, 12):
        with tempfile.TemporaryDirectory() as folder:
            env = PURSUIT | {"kwargs": {"pursuers": size}}
            run = trained(env, steps, seed, folder, network={"agent_index": False})
            result = rlrun.evaluate(run, overrides={"env.kwargs.pursuers": 12}, episodes=EPISODES // 3)
            figures[f"trained with {size}"] = result.mean_return
    return figures


def foraging(name: str) -> dict[str, Any]:
    return {"id": f"lbforaging:Foraging-{name}-v3", "api": "gymnasium-team"}


def mpe(name: str) -> dict[str, Any]:
    return {"id": f"mpe2.simple_{name}_v4", "api": "pettingzoo"}


GOALS = {
    "foraging": Goal(partial(team_return, foraging("10x10-3p-3f")), 2_000_000, "0.8"),
    "foraging-coop": Goal(partial(team_return, foraging("2s-8x8-2p-2f-coop")), 1_000_000, "0.95"),
    "speaker": Goal(partial(team_return, mpe("speaker_listener")), 500_000, "-22"),
    "tag": Goal(tag, 500_000, "hunters 10 times random play, and prey a quarter of it"),
    "pursuit": Goal(other_size, 100_000, "with 8, 90% of that with 12"),
}


def row(name: str, seeds: int, pool: ProcessPoolExecutor) -> tuple[str, ...]:
    goal = GOALS[name]
    each_seed = list(pool.map(partial(goal.measure, goal.steps), range(seeds)))
    columns = {figure: [own[figure] for own in each_seed] for figure in each_seed[0]}
    texts = (
        f"{figure} {median(column):.4g} ({', '.join(f'{one:.4g}' for one in column)})"
        for figure, column in columns.items()
    )
    return f"`{name}`", f"{goal.steps:,}", goal.asked, "; ".join(texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(GOALS)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(GOALS):
        parser.error(f"no such task: {', '.join(unknown)}")
    with ProcessPoolExecutor(flags.jobs) as pool:
        rows = (row(name, flags.seeds, pool) for name in flags.names or GOALS)
        print_table("Teams on the defaults", ("task", "steps", "goal", "median, and each seed from 0"), rows)


if __name__ == "__main__":
    main()
