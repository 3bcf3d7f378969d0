"""The commands and their flags."""

import sys
from importlib.metadata import version
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

from rlrun import api
from rlrun.cli.check import check
from rlrun.cli.command import Debug, Json, command_output
from rlrun.cli.experiments import report, sweep, tune
from rlrun.cli.games import match, play
from rlrun.cli.inspect import inspect
from rlrun.cli.runs import runs
from rlrun.config.settings import JSON_SCHEMA, shipped_configs
from rlrun.errors import UserError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Run = Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run folder (default: the latest).")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The episodes' seed. Default: the run's.")]
Last = Annotated[bool, typer.Option("--last", help="Use the final weights instead of the best.")]
RunAndOverrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[RUN] [KEY=VALUE]...", help="A run folder (default: the latest), and settings to change."),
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


@app.command()
def train(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file, or a shipped config's name.")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new or empty folder for the run.")] = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Train an agent into a new run folder."""
    with command_output(json, debug) as output:
        output.result = api.train(config, overrides, out, listener=output.display)


@app.command()
def resume(arguments: RunAndOverrides = None, json: Json = False, debug: Debug = False) -> None:
    """Continue a run from its checkpoint. train.steps is a total."""
    with command_output(json, debug) as output:
        output.result = api.resume(*_split_run(arguments), listener=output.display)


@app.command("eval")
def evaluate(
    arguments: RunAndOverrides = None,
    episodes: Annotated[int | None, typer.Option(metavar="N", help="Default: eval.episodes, or 1 if watched.")] = None,
    seed: Seed = None,
    last: Last = False,
    render: Annotated[bool, typer.Option("--render", help="Watch: in a window, as text, or as a GIF.")] = False,
    fps: Annotated[float | None, typer.Option(metavar="N", help="Frames a second.")] = None,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the episodes as .gif or .mp4.")] = None,
    data: Annotated[
        list[str] | None, typer.Option("--data", metavar="DATA", help="Play nothing, and estimate from these logs.")
    ] = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Score a run's policy by its raw returns, and watch it play."""
    with command_output(json, debug) as output:
        run, overrides = _split_run(arguments)
        output.result = api.evaluate(
            run,
            overrides,
            episodes=episodes,
            seed=seed,
            last=last,
            render=render,
            fps=fps,
            video=video,
            data=data or None,
            listener=output.display,
        )


@app.command()
def init(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The config to copy here.")] = None,
    schema: Annotated[bool, typer.Option("--schema", help="Copy the configs' JSON Schema here instead.")] = False,
    game: Annotated[
        str | None, typer.Option(metavar="csharp", help="Write the file with which a game logs and serves episodes.")
    ] = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """List the shipped configs, or copy one here to edit."""
    with command_output(json, debug) as output:
        shipped = shipped_configs()
        if bool(name) + schema + (game is not None) > 1:
            raise UserError("give either NAME or --schema or --game")
        if game is not None:
            _copy_here(source := _file_for_game(game))
            output.result = {"created": source.name}
        elif name is None and not schema:
            output.result = {"configs": {name: _first_comment(path) for name, path in shipped.items()}}
        elif copied := shipped.get(name.removesuffix(".yaml")) if name else JSON_SCHEMA:
            _copy_here(copied)
            output.result = {"created": copied.name}
        else:
            raise UserError(f"there is no shipped config {name}; choose from {', '.join(shipped)}")


app.command()(check)
app.command()(inspect)


@app.command()
def collect(
    run: Run = None,
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder for the episodes.")],
    episodes: Annotated[int, typer.Option(metavar="N")] = 100,
    epsilon: Annotated[float, typer.Option(metavar="P", help="The chance of a random legal action.")] = 0.0,
    seed: Seed = None,
    last: Last = False,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Play a run's policy, and log its episodes for offline learning."""
    with command_output(json, debug) as output:
        output.result = api.collect(
            run, out=out, episodes=episodes, epsilon=epsilon, seed=seed, last=last, listener=output.display
        )


@app.command()
def export(
    run: Run = None,
    *,
    out: Annotated[Path, typer.Option(metavar="FILE", help="FILE.onnx, or FILE.cs.")],
    last: Last = False,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Import the torso that the weights name.")] = False,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Write a run's policy as an ONNX model or as one C# file."""
    with command_output(json, debug) as output:
        output.result = api.export(run, out=out, last=last, trust_code=trust_code, listener=output.display)


app.command()(match)
app.command()(play)
app.command()(sweep)
app.command()(tune)
app.command()(report)
app.command()(runs)


def _split_run(arguments: list[str] | None) -> tuple[str | None, list[str]]:
    if arguments and ("=" not in arguments[0] or Path(arguments[0]).is_dir()):
        return arguments[0], arguments[1:]
    return None, arguments or []


def _first_comment(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def _file_for_game(language: str) -> Path:
    if language != "csharp":
        raise UserError(f"--game: got {language!r}; expected csharp. docs/live.md has the protocol for other languages")
    # A wheel carries it here; a source checkout has it in the example that uses it.
    here = Path(__file__).with_name("Rlrun.cs")
    return here if here.is_file() else here.parents[2] / "examples" / "ledger" / here.name


def _copy_here(source: Path) -> None:
    try:
        with Path(source.name).open("xb") as copy:
            copy.write(source.read_bytes())
    except OSError as error:
        raise UserError(f"cannot create {source.name}: {error.strerror}; nothing was changed") from None
