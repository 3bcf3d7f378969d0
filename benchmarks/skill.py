"""Each skill against the one below it, in games of different lengths. It prints every seed's scores."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import rlrun
from benchmarks.harness import print_table

LEVELS = (0, 0.25, 0.5, 0.75, 1)
PAIRS = [*pairwise(LEVELS), (0, 1)]
"""The last pair shows how much room the game leaves for the others."""
LEAST, MOST = 0.55, 0.85


class Game(NamedTuple):
    env: dict[str, Any]
    moves: int
    games: int


def spiel(name: str, **kwargs: Any) -> dict[str, Any]:
    return {"id": f"open_spiel:{name}", "api": "turn-based", "kwargs": kwargs}


GAMES = {
    "connect-four": Game(spiel("connect_four"), 300_000, 1000),
    "tictactoe": Game(spiel("tic_tac_toe"), 100_000, 2000),
    "leduc": Game(spiel("leduc_poker"), 1_000_000, 10_000),
    "goofspiel": Game(spiel("goofspiel", num_cards=7, imp_info=True), 300_000, 2000),
}


def scores_of(run: str, games: int) -> list[float]:
    return [rlrun.match(run, run, skill=high, skill_b=low, games=games).score for low, high in PAIRS]


def trained_scores(name: str, seed: int) -> list[float]:
    game = GAMES[name]
    with tempfile.TemporaryDirectory() as folder:
        run = rlrun.train({"env": game.env, "train": {"steps": game.moves}}, {"seed": seed, "device": "cpu"}, folder)
        return scores_of(run.run, game.games)


def row(name: str, each_seed: list[list[float]]) -> list[str]:
    cells = [f"`{name}`"]
    for pair, scores in zip(PAIRS, zip(*each_seed, strict=True), strict=True):
        misses = pair != PAIRS[-1] and not LEAST <= median(scores) <= MOST
        each = f" ({', '.join(f'{score:.2f}' for score in scores)})" * (len(scores) > 1)
        cells.append(f"{median(scores):.3f}{each}" + " MISSES" * misses)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(GAMES)}")
    parser.add_argument("--runs", nargs="+", metavar="RUN", help="match these runs, and train nothing")
    parser.add_argument("--games", type=int, default=1000, help="for each match of --runs")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(GAMES):
        parser.error(f"no such game: {', '.join(unknown)}")
    header = ("game", *(f"{high:g} against {low:g}" for low, high in PAIRS))
    with ProcessPoolExecutor(flags.jobs) as pool:
        if flags.runs:
            rows = (row(run, [scores_of(run, flags.games)]) for run in flags.runs)
        else:
            seeds = range(flags.seeds)
            names = flags.names or GAMES
            rows = (row(name, list(pool.map(trained_scores, [name] * len(seeds), seeds))) for name in names)
        print_table("The higher skill's score", header, rows)


if __name__ == "__main__":
    main()
