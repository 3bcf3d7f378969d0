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
    display: Display
    result: Result | None = None
    status: int = 0
    complaint: str | None = None  # a fault that comes with the result, and not in its place


@contextmanager
def command_output(as_json: bool, debug: bool) -> Iterator[Output]:
    stdout, stderr = Console(markup=False, highlight=False), Console(markup=False, highlight=False, stderr=True)
    output, problem = Output(Display(stderr, stderr if as_json else stdout)), None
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
    if problem:
        stderr.print(Text.assemble(("error: ", "bold red"), problem), soft_wrap=True)
    if as_json:
        typer.echo(json.dumps({"error": problem} if problem else _plain(output.result)))
    elif output.result is not None:
        print_result(stdout, output.result)
    if output.complaint:
        stderr.print(Text.assemble(("error: ", "bold red"), output.complaint), soft_wrap=True)
    raise typer.Exit(output.status)


def _plain(result: Any) -> dict[str, Any]:
    values = result if isinstance(result, dict) else asdict(result)
    return {key: value for key, value in values.items() if value is not None}


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Environments print too, also from C."""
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
