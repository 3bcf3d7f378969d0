"""What every command shares: where its output goes, and how errors become messages and exit statuses."""

import atexit
import gc
import json
import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import asdict, dataclass
from functools import partial, wraps
from inspect import Signature, signature
from typing import Any

import typer
from rich.console import Console
from rich.text import Text

from rlrun.cli.arguments import Debug, Json
from rlrun.cli.display import Display
from rlrun.cli.streams import ClosedStreamError, Stream, stdout_to_stderr
from rlrun.cli.summaries import print_result
from rlrun.errors import Interrupted, RlrunError, UserCodeError
from rlrun.system.stopping import STUCK_SECONDS, catching_signals, watching_for_deadlock


@dataclass
class Output:
    """A command's body reports progress to `display`, and fills in the fields after `as_json`."""

    display: Display
    as_json: bool
    result: object = None
    status: int = 0
    error: str | None = None  # This is printed after the result, if there is one.


def as_command(body: Callable[..., None], display: type[Display] = Display) -> Callable[..., None]:
    """Gives Typer a function with the parameters of `body`, less its leading `Output`, plus --json and --debug."""

    @wraps(body, assigned=("__name__", "__doc__"))
    def command(*, json: Json = False, debug: Debug = False, **body_arguments: Any) -> None:
        _run(partial(body, **body_arguments), json, debug, display)

    _, *own = signature(body).parameters.values()
    *shared, _ = signature(command, follow_wrapped=False).parameters.values()
    vars(command)["__signature__"] = Signature([*own, *shared])
    return command


def _run(body: Callable[[Output], None], as_json: bool, debug: bool, display: type[Display]) -> None:
    """Runs a command's body, prints the result or the error, and exits with the matching status."""
    atexit.register(gc.freeze)  # Python would else walk all of torch's objects as it exits.
    stdout, stderr = _console("stdout"), _console("stderr")
    output = Output(display(stderr, stderr if as_json else stdout, debug), as_json)
    real_stdout = os.dup(1)

    def give_up(signal_number: int) -> None:
        problem = "stopped while stuck in native code; the last checkpoint is kept"
        with suppress(OSError):
            os.write(real_stdout, (json.dumps({"error": problem}) + "\n" if as_json else "").encode())
            os.write(2, f"error: {problem}\n".encode())
        os._exit(128 + signal_number)

    with catching_signals(at_once=True) as stop, watching_for_deadlock(give_up):
        try:
            with stdout_to_stderr() if as_json else nullcontext(), closing(output.display):
                body(output)
        except Interrupted as interrupted:
            output.result = interrupted.result
            output.status = 128 + interrupted.signal_number
        except BaseException as error:
            _note_failure(output, error, stop.signal_number, debug, stderr.file)
    os.close(real_stdout)
    _print_outcome(output, stdout, stderr)
    if output.status > 128:
        # An environment that hung may have left a thread, which Python would wait for.
        deadline = threading.Timer(STUCK_SECONDS, os._exit, [output.status])
        deadline.daemon = True
        deadline.start()
    raise typer.Exit(output.status)


def _console(stream_name: str) -> Console:
    stream: Any = Stream(stream_name)
    return Console(file=stream, markup=False, highlight=False)


def _note_failure(output: Output, error: BaseException, signal_number: int | None, debug: bool, stderr: Any) -> None:
    """Sets the status and the message. After a signal any error counts as the interruption, which libraries wrap."""
    if signal_number or isinstance(error, KeyboardInterrupt):
        output.status = 128 + (signal_number or signal.SIGINT)
        problem = "interrupted"
    elif isinstance(error, RlrunError):
        output.status = error.exit_status
        problem = str(error)
    else:
        output.status = 1
        problem = f"{type(error).__name__}: {error}{'' if debug else ' (--debug shows the traceback)'}"
    if debug or isinstance(error, UserCodeError):
        with suppress(ClosedStreamError):
            traceback.print_exception(error if debug else error.__cause__, file=stderr)
    output.result = None
    output.error = "\n".join([problem, *getattr(error, "__notes__", ())])


def _print_outcome(output: Output, stdout: Console, stderr: Console) -> None:
    problems = [output.error]
    try:
        stdout.file.write("")  # This flushes what an environment printed.
        if output.as_json:
            stdout.file.write(
                json.dumps({"error": output.error} if output.result is None else _json_object(output.result)) + "\n"
            )
        elif output.result is not None:
            print_result(stdout, output.result)
    except ClosedStreamError as error:
        problems.append(str(error))
        output.status = output.status or error.exit_status
    for problem in filter(None, problems):
        with suppress(ClosedStreamError):
            console = stdout if getattr(stderr.file, "was_closed", False) and not output.as_json else stderr
            console.print(Text.assemble(("error: ", "bold red"), problem), soft_wrap=True)


def _json_object(result: Any) -> dict[str, Any]:
    values = result if isinstance(result, dict) else asdict(result)
    return {key: value for key, value in values.items() if value is not None}
