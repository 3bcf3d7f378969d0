"""The defaults in games with known equilibria, and in tic-tac-toe as a user's own game. It prints every seed."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from statistics import mean, median
from typing import Any, NamedTuple

import rlrun
from benchmarks.harness import print_table
from examples.tictactoe import EMPTY, Board, after, is_lost, observation_of


class Goal(NamedTuple):
    name: str
    moves: int
    most: float


GOALS = {
    "kuhn": Goal("kuhn_poker", 2_000_000, 0.03),
    "leduc": Goal("leduc_poker", 10_000_000, 0.15),
}
OWN_GAME, OWN_MOVES = {"factory": "examples.tictactoe:TicTacToe", "api": "turn-based"}, 300_000


def trained(env: dict[str, Any], moves: int, seed: int, settings: Sequence[str], folder: str) -> str:
    return rlrun.train({"env": env, "train": {"steps": moves}}, [f"seed={seed}", "device=cpu", *settings], folder).run


def exploitabilities(name: str, settings: Sequence[str], seed: int) -> list[Any]:
    """Gives that of the best weights, and that of the last."""
    goal = GOALS[name]
    with tempfile.TemporaryDirectory() as folder:
        run = trained({"id": f"open_spiel:{goal.name}", "api": "turn-based"}, goal.moves, seed, settings, folder)
        return [rlrun.evaluate(run, episodes=2, last=last).exploitability for last in (False, True)]


def free_squares(board: Board) -> list[int]:
    return [] if is_lost(board) else [square for square in range(9) if not board[square]]


@cache
def value_of(board: Board) -> int:
    """Gives the result of perfect play for the player to move."""
    return max((-value_of(after(board, square)) for square in free_squares(board)), default=-is_lost(board))


def choices_of(policy: Any, seat: int) -> Iterator[tuple[Board, Any]]:
    """Yields each position that any opponent can lead the policy's likeliest moves to, with its probabilities."""
    boards = {EMPTY}
    for move in range(9):
        following = set()
        for board in filter(free_squares, boards):
            squares = free_squares(board)
            if move % 2 == seat:
                seen = observation_of(board)
                chances = policy.probabilities(seen["observation"], mask=seen["action_mask"], agent=seat)
                squares = [int(chances.argmax())]
                yield board, chances
            following |= {after(board, square) for square in squares}
        boards = following


def tictactoe_figures(policy: Any) -> tuple[int, float, float]:
    """Among the positions in which only some moves lose, counts those in which the likeliest does.

    It also gives the mean and the least probability of the other moves.
    """
    blunders, safe_shares = 0, []
    for board, chances in (*choices_of(policy, 0), *choices_of(policy, 1)):
        safe = [square for square in free_squares(board) if value_of(after(board, square)) < 1]
        if 0 < len(safe) < len(free_squares(board)):
            blunders += chances.argmax() not in safe
            safe_shares.append(float(chances[safe].sum()))
    return blunders, mean(safe_shares), min(safe_shares)


def own_game(settings: Sequence[str], seed: int) -> tuple[int, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        return tictactoe_figures(rlrun.load(trained(OWN_GAME, OWN_MOVES, seed, settings, folder)))


def cells(each_seed: Iterator[Any]) -> list[str]:
    columns = zip(*each_seed, strict=True)
    return [f"{median(column):.4g} ({', '.join(f'{one:.4g}' for one in column)})" for column in columns]


def main() -> None:
    names = [*GOALS, "tictactoe"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(names)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings to change")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(names):
        parser.error(f"no such game: {', '.join(unknown)}")
    seeds = range(flags.seeds)
    with ProcessPoolExecutor(flags.jobs) as pool:
        rows = (
            (
                name,
                f"{goal.moves:,}",
                goal.most,
                *cells(pool.map(partial(exploitabilities, name, flags.set), seeds)),
            )
            for name, goal in GOALS.items()
            if name in (flags.names or names)
        )
        print_table(
            "Exploitability: the median, and each seed", ("game", "moves", "goal", "best weights", "last"), rows
        )
        if "tictactoe" in (flags.names or names):
            header = ("positions whose likeliest move loses", "mean chance of a safe move", "least")
            print_table("Tic-tac-toe as an own game", header, [cells(pool.map(partial(own_game, flags.set), seeds))])


if __name__ == "__main__":
    main()
