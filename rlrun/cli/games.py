"""The commands for turn-based games."""

from typing import Annotated

import typer

from rlrun import api
from rlrun.cli.arguments import Debug, Json, Last, RunArgument
from rlrun.cli.command import command_output
from rlrun.config.opponents import FORMS


def match(
    a: Annotated[str, typer.Argument(metavar="A", help=f"The player to score: {FORMS}.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The player in all other seats, or `self`.")],
    games: Annotated[int, typer.Option(metavar="N", help="Games to play.")] = 100,
    opening: Annotated[
        int | None,
        typer.Option(metavar="N", help="Random moves that open each game. Default: 2 if all games would be alike."),
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed of the games. Default: the run's.")] = None,
    run: Annotated[
        str | None,
        typer.Option("--run", metavar="RUN", help="The run whose game is played. Default: A, B or the latest."),
    ] = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Play two players of a turn-based game against each other, from every seat."""
    with command_output(json, debug) as output:
        output.result = api.match(a, b, games=games, opening=opening, seed=seed, run=run, listener=output.display)


def play(
    run: RunArgument = None,
    seat: Annotated[int, typer.Option(metavar="N", help="Your seat, from 0.")] = 0,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed of the game. Default: a new one.")] = None,
    last: Last = False,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Play a turn-based game against a run's policy, in the terminal."""
    with command_output(json, debug) as output:
        output.result = api.play(run, seat=seat, seed=seed, last=last, listener=output.display)
