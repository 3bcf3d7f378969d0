"""Trains the games' configs, and judges the bots: tic-tac-toe by a full search, Connect Four by matches."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import rlrun
from benchmarks.harness import against, print_table
from examples.tictactoe import LINES
from rlrun.experiments.results import summary_of

TICTACTOE = {
    "tictactoe": "tictactoe",
    "tictactoe-defaults": {"env": {"id": "classic/tictactoe-v3", "api": "turn-based"}, "train": {"steps": 300_000}},
}
OPPONENTS = {"random": 0.99, "mcts:25": None, "mcts:100": 0.6, "mcts:400": None}
GAMES = 400


def lines_lost(policy: Any, seat: int, moves: tuple[int, ...] = ()) -> int:
    """Counts the ways to beat a policy in this seat of PettingZoo's tic-tac-toe, over every line of play."""
    mover = len(moves) % 2
    if any(set(line) <= set(moves[1 - mover :: 2]) for line in LINES):
        return int(mover == seat)
    free = [square for square in range(9) if square not in moves]
    if free and mover == seat:
        board = np.zeros((9, 2), np.int8)
        board[list(moves[seat::2]), 0] = board[list(moves[1 - seat :: 2]), 1] = 1
        free = [policy.act(board.reshape(3, 3, 2), mask=np.isin(range(9), free), agent=seat)]
    return sum(lines_lost(policy, seat, (*moves, square)) for square in free)


def trained(config: Any, flags: argparse.Namespace, seeds: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as out:
        overrides = ["device=cpu", "seed=0", *flags.set]
        result = rlrun.sweep(config, overrides, seeds=flags.seeds or seeds, jobs=flags.jobs, out=Path(out, "sweep"))
        if result.failed:
            raise SystemExit(result.failed[0].error)
        yield from map(Path, result.groups[0].runs)


def about(run: Path) -> tuple[str, ...]:
    summary = summary_of(run)
    findings = ", ".join(finding["code"] for finding in summary["diagnosis"])
    return run.name, f"{summary['steps']:,}", f"{summary['seconds']:.0f}", f"{summary['best_step']:,}", findings


def tictactoe_row(run: Path) -> tuple[object, ...]:
    policies = (rlrun.load(run, last=last) for last in (False, True))
    return *about(run), *(", ".join(str(lines_lost(policy, seat)) for seat in (0, 1)) for policy in policies)


def connect_four_row(run: Path) -> tuple[object, ...]:
    def cell(opponent: str, least: float | None) -> str:
        result = rlrun.match(run, opponent, games=GAMES)
        score = against(result.score, least) if least else f"{result.score:.3g}"
        return "{}, {:.2f} to {:.2f}".format(score, *result.ci)

    return *about(run), *(cell(*goal) for goal in OPPONENTS.items())


def main() -> None:
    names = [*TICTACTOE, "connect-four"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(names)}")
    parser.add_argument("--seeds", type=int, help="default: 5, and 2 for Connect Four")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings to change")
    flags, header = parser.parse_args(), ("run", "steps", "seconds", "best step", "diagnosis")
    if unknown := set(flags.names) - set(names):
        parser.error(f"no such game: {', '.join(unknown)}")
    for name in flags.names or names:
        if name in TICTACTOE:
            rows = map(tictactoe_row, trained(TICTACTOE[name], flags, 5))
            print_table(f"{name}: lines of play that are lost, by seat", (*header, "best weights", "last"), rows)
        else:
            rows = map(connect_four_row, trained(name, flags, 2))
            print_table(f"{name}: the score over {GAMES} games", (*header, *OPPONENTS), rows)


if __name__ == "__main__":
    main()
