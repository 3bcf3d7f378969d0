"""The `runs` command and its table."""

import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from rich import filesize
from rich.cells import cell_len
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from rlrun.cli.command import Output
from rlrun.cli.text import counted, number, plain_table
from rlrun.errors import UserError
from rlrun.experiments import listing
from rlrun.experiments.listing import SORT_KEYS, ListedRun, RunsResult

_STYLES = {"running": "cyan", "finished": "green", "interrupted": "yellow", "failed": "red", "damaged": "red"}


def runs(
    output: Output,
    folder: Annotated[Path | None, typer.Argument(metavar="FOLDER", help="Where to look. Default: runs.")] = None,
    sort: Annotated[str, typer.Option(metavar="KEY", help=f"Sort by one of {', '.join(SORT_KEYS)}.")] = "started",
    prune: Annotated[bool, typer.Option("--prune", help="Delete finished runs' checkpoints, after asking.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Prune without asking.")] = False,
) -> None:
    """List the runs in a folder, with their states and best returns."""
    if yes and not prune:
        raise UserError("--yes needs --prune")
    result = listing.runs(
        folder, sort=sort, prune=prune, confirm=lambda chosen: yes or _ask(chosen), listener=output.display
    )
    output.result = result if output.as_json else _picture(result, folder)


def _ask(chosen: list[ListedRun]) -> bool:
    for run in chosen:
        typer.echo(f"{filesize.decimal(run.checkpoint_bytes):>10}  {run.run}", err=True)
    size = filesize.decimal(sum(run.checkpoint_bytes for run in chosen))
    question = f"Delete the checkpoints of {counted(len(chosen), 'run')} ({size})?"
    typer.echo(f"{question} Weights stay, but no resume is possible. [y/N] ", nl=False, err=True)
    if not (answer := sys.stdin.readline() if sys.stdin else ""):
        typer.echo(err=True)
        raise UserError("there was no answer, so nothing was deleted; in a script, add --yes")
    return answer.strip().lower() in ("y", "yes")


def _picture(result: RunsResult, folder: Path | None) -> Group:
    lines = [
        Text.assemble((f"{run.run} {'failed' if run.state == 'failed' else 'is damaged'}: ", "bold"), run.error)
        for run in result.runs
        if run.error
    ]
    if result.pruned is not None:
        lines.append(
            Text(f"pruned {counted(len(result.pruned), 'run')}, and freed {filesize.decimal(result.freed_bytes or 0)}")
        )
    return Group(_table(result.runs) if result.runs else Text(f"there is no run in {folder or 'runs'}"), *lines)


def _table(listed: list[ListedRun]) -> Table:
    table = plain_table(
        Column("run", overflow="fold", width=min(max(cell_len(run.run) for run in listed), 44)),
        Column("task", overflow="fold"),
        Column("state", no_wrap=True),
        Column("steps", justify="right", no_wrap=True),
        Column("best", justify="right", no_wrap=True),
        Column("started", overflow="fold"),
    )
    if has_findings := any(run.diagnosis for run in listed):
        table.add_column("diagnosis", overflow="fold")
    for run in listed:
        table.add_row(
            Text(run.run),
            Text(run.task or "-"),
            Text(run.state, _STYLES[run.state]),
            "-" if run.steps is None else f"{run.steps:,}",
            number(run.best_return),
            f"{datetime.fromisoformat(run.started).astimezone():%Y-%m-%d %H:%M}" if run.started else "-",
            *[Text(" ".join(finding.code for finding in run.diagnosis))] * has_findings,
        )
    return table
