"""The application, and the commands that work on one run."""

import sys
from importlib.metadata import version
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

from rlrun import api
from rlrun.cli.arguments import ConfigArgument, Last, OverrideArguments, RunArgument
from rlrun.cli.check import check
from rlrun.cli.command import Output, as_command
from rlrun.cli.display import Display
from rlrun.cli.experiments import report, sweep, tune
from rlrun.cli.inspect import inspect
from rlrun.cli.runs import runs
from rlrun.cli.sweep_display import SweepDisplay
from rlrun.config.opponents import FORMS
from rlrun.config.settings import JSON_SCHEMA, shipped_configs
from rlrun.errors import UserError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

GAME_FILES = {
    "csharp": "Rlrun.cs",
    "godot": "engines/rlrun.gd",
    "javascript": "engines/rlrun.mjs",
    "unity": "engines/RlrunLink.cs",
}

Seed = Annotated[int | None, typer.Option(metavar="N", help="The seed of the episodes. Default: the run's.")]
Skill = Annotated[float, typer.Option(metavar="S", help="Weaken the policy: 1 is full strength, and 0 random play.")]
RunAndOverrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[RUN] [KEY=VALUE]...", help="A run folder, by default the latest, and settings to change."),
]


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"rlrun {version('rlrun')}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A fast DQN trainer. Try: rlrun train frozenlake, then rlrun eval --render"""
    if isinstance(sys.stdout, TextIOWrapper):  # On Windows a redirected stdout is cp1252, which lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")


def train(
    output: Output,
    config: ConfigArgument,
    overrides: OverrideArguments = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new or empty folder for the run.")] = None,
) -> None:
    """Train an agent into a new run folder."""
    output.result = api.train(config, overrides, out, listener=output.display)


def resume(output: Output, arguments: RunAndOverrides = None) -> None:
    """Continue a run from its checkpoint. To train longer, raise train.steps, which counts from the run's start."""
    output.result = api.resume(*_split_run(arguments), listener=output.display)


def evaluate(
    output: Output,
    arguments: RunAndOverrides = None,
    episodes: Annotated[
        int | None, typer.Option(metavar="N", help="Episodes to play. Default: eval.episodes, or 1 if rendered.")
    ] = None,
    seed: Seed = None,
    last: Last = False,
    skill: Skill = 1.0,
    render: Annotated[
        bool, typer.Option("--render", help="Show the episodes in a window, as text, or as a GIF.")
    ] = False,
    fps: Annotated[float | None, typer.Option(metavar="N", help="Frames per second when rendering.")] = None,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Record the episodes as .gif or .mp4.")] = None,
    data: Annotated[
        list[str] | None,
        typer.Option("--data", metavar="DATA", help="Estimate the return from these logs, without playing."),
    ] = None,
) -> None:
    """Evaluate a run's policy, or watch it play. Returns are given without shaping."""
    run, overrides = _split_run(arguments)
    output.result = api.evaluate(
        run,
        overrides,
        episodes=episodes,
        seed=seed,
        last=last,
        skill=skill,
        render=render,
        fps=fps,
        video=video,
        data=data or None,
        listener=output.display,
    )


def init(
    output: Output,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The shipped config to copy here.")] = None,
    schema: Annotated[bool, typer.Option("--schema", help="Copy the configs' JSON Schema here instead.")] = False,
    game: Annotated[
        str | None,
        typer.Option(metavar="ENGINE", help=f"Write the file that connects a game to rlrun: {', '.join(GAME_FILES)}."),
    ] = None,
) -> None:
    """List the shipped configs, or copy one here to edit."""
    shipped = shipped_configs()
    if bool(name) + schema + (game is not None) > 1:
        raise UserError("give either NAME or --schema or --game")
    if game is not None:
        output.result = _copy_here(_file_for_game(game))
    elif schema:
        output.result = _copy_here(JSON_SCHEMA)
    elif not name:
        configs = {name: _first_comment(path) for name, path in shipped.items()}
        output.result = {"configs": configs} if output.as_json else configs
    elif path := shipped.get(name.removesuffix(".yaml")):
        output.result = _copy_here(path)
    else:
        raise UserError(f"there is no shipped config {name}; choose from {', '.join(shipped)}")


def collect(
    output: Output,
    run: RunArgument = None,
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder for the episodes.")],
    episodes: Annotated[int, typer.Option(metavar="N", help="Episodes to play.")] = 100,
    epsilon: Annotated[float, typer.Option(metavar="P", help="The probability of a random legal action.")] = 0.0,
    seed: Seed = None,
    last: Last = False,
) -> None:
    """Log episodes of a run's policy, for offline learning."""
    output.result = api.collect(
        run, out=out, episodes=episodes, epsilon=epsilon, seed=seed, last=last, listener=output.display
    )


def export(
    output: Output,
    run: RunArgument = None,
    *,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write: .gd, .cs, .mjs, .h, .py or .onnx.")],
    last: Last = False,
    side: Annotated[str | None, typer.Option(metavar="NAME", help="The side to write, where several learned.")] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Let an ONNX model draw an action by a skill and a random number.")
    ] = False,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Allow importing a custom torso's code.")] = False,
) -> None:
    """Write a run's policy as one source file that needs nothing else, or as an ONNX model."""
    output.result = api.export(
        run, out=out, last=last, side=side, sample=sample, trust_code=trust_code, listener=output.display
    )


def match(
    output: Output,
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
    skill: Annotated[float, typer.Option(metavar="S", help="Weaken A: 1 is full strength, and 0 random play.")] = 1.0,
    skill_b: Annotated[float, typer.Option(metavar="S", help="Weaken B in the same way.")] = 1.0,
) -> None:
    """Score two players against each other. Both play from every seat of a game, or on every side."""
    output.result = api.match(
        a, b, games=games, opening=opening, seed=seed, run=run, skill=skill, skill_b=skill_b, listener=output.display
    )


def play(
    output: Output,
    run: RunArgument = None,
    seat: Annotated[int, typer.Option(metavar="N", help="Your seat, from 0.")] = 0,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed of the game. Default: a new one.")] = None,
    last: Last = False,
    skill: Skill = 1.0,
) -> None:
    """Play a turn-based game against a run's policy, in the terminal."""
    output.result = api.play(run, seat=seat, seed=seed, last=last, skill=skill, listener=output.display)


for body in (train, resume, evaluate, init, check, inspect, collect, export, match, play, sweep, tune, report, runs):
    display = SweepDisplay if body in (sweep, tune) else Display
    app.command("eval" if body is evaluate else body.__name__)(as_command(body, display))


def _split_run(arguments: list[str] | None) -> tuple[str | None, list[str]]:
    if arguments and ("=" not in arguments[0] or Path(arguments[0]).is_dir()):
        return arguments[0], arguments[1:]
    return None, arguments or []


def _first_comment(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def _file_for_game(engine: str) -> Path:
    if engine not in GAME_FILES:
        problem = f"--game: got {engine!r}; expected {', '.join(GAME_FILES)}"
        raise UserError(f"{problem}. docs/live.md has the protocol for other engines")
    # A source checkout has Rlrun.cs in examples/ledger.
    here = Path(__file__).parent / GAME_FILES[engine]
    return here if here.is_file() else here.parents[2] / "examples" / "ledger" / here.name


def _copy_here(source: Path) -> dict[str, str]:
    try:
        with Path(source.name).open("xb") as copy:
            copy.write(source.read_bytes())
    except OSError as error:
        raise UserError(f"cannot create {source.name}: {error.strerror}; nothing was changed") from None
    return {"created": source.name}
