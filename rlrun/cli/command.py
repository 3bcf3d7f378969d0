"""What every command shares: where its output goes, and how errors become messages and exit statuses."""

import json
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, redirect_stdout
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from rlrun.cli.display import Display
from rlrun.cli.summaries import Result, print_result
from rlrun.errors import Interrupted, RlrunError, UserCodeError

Json = Annotated[bool, typer.Option("--json", help="Put one JSON object on stdout, and nothing else.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of any error.")]


@dataclass
class Output:
    """A command's body reports progress to `display`, and fills in the other fields."""

    display: Display
    result: Result | None = None
    status: int = 0
    error: str | None = None  # This error is printed after the result, and does not replace it.


@contextmanager
def command_output(as_json: bool, debug: bool, display: type[Display] = Display) -> Iterator[Output]:
    """Wraps a command's body. Afterwards it prints the result or the error, and exits with the matching status."""
    stdout, stderr = Console(markup=False, highlight=False), Console(markup=False, highlight=False, stderr=True)
    output, problem = Output(display(stderr, stderr if as_json else stdout, debug)), None
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with _stdout_to_stderr() if as_json else nullcontext(), closing(output.display):
            yield output
    except Interrupted as stop:
        output.result, output.status = stop.result, 128 + stop.signal_number
    except KeyboardInterrupt:
        output.status, problem = 128 + signal.SIGINT, "interrupted"
    except Exception as error:
        if debug or isinstance(error, UserCodeError):
            traceback.print_exception(error if debug else error.__cause__)
        if isinstance(error, RlrunError):
            output.status, problem = error.exit_status, str(error)
        else:
            hint = "" if debug else " (--debug shows the traceback)"
            output.status, problem = 1, f"{type(error).__name__}: {error}{hint}"
    if as_json:
        typer.echo(json.dumps({"error": problem} if problem else _json_object(output.result)))
    elif output.result is not None:
        print_result(stdout, output.result)
    if message := problem or output.error:
        stderr.print(Text.assemble(("error: ", "bold red"), message), soft_wrap=True)
    raise typer.Exit(output.status)


def _json_object(result: Any) -> dict[str, Any]:
    values = result if isinstance(result, dict) else asdict(result)
    return {key: value for key, value in values.items() if value is not None}


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirects the file descriptor too, since environments may print from C."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
