"""The `inspect` command and what it prints."""

from dataclasses import asdict
from itertools import groupby
from typing import Annotated

import typer

from rlrun.cli.command import Output
from rlrun.cli.text import counted
from rlrun.data import describe
from rlrun.data.describe import Description, Spread
from rlrun.errors import UserError

PROBLEMS_SHOWN = 20


def inspect(
    output: Output,
    data: Annotated[list[str], typer.Argument(metavar="DATA", help="Folders, files or globs.")],
    pad_states: Annotated[bool, typer.Option("--pad-states", help="Pad shorter states, like data.pad_states.")] = False,
) -> None:
    """Check and describe logged episodes."""
    found = describe.inspect(data, pad_states, listener=output.display)
    output.result = asdict(found) if output.as_json else _rows(found)
    if found.problems:
        output.status = UserError.exit_status
        output.error = _listed(found.problems)


def _listed(problems: list[str]) -> str:
    rest = f"; these are the first {PROBLEMS_SHOWN}, and --json lists all" if len(problems) > PROBLEMS_SHOWN else ""
    return "\n".join([counted(len(problems), "problem") + rest, *problems[:PROBLEMS_SHOWN]])


def _rows(found: Description) -> dict[str, str]:
    left_out = f"; {found.skipped:,} more left out as faulty" if found.skipped else ""
    rows = {
        "files": f"{found.files:,}",
        "episodes": f"{found.episodes:,}, {found.truncated:,} of them cut off{left_out}",
        "steps": f"{found.steps:,}, which give {found.transitions:,} transitions",
    }
    if found.state_width:
        rows["state width"] = str(found.state_width)
    if found.players > 1:
        rows["players"] = f"{found.players}; the return is that of seat 0"
    if len(found.state_widths) > 1:
        rows["lines by width"] = ", ".join(f"{lines:,} of {width}" for width, lines in found.state_widths.items())
    spreads = {"return": found.returns, "reward": found.rewards, "length": found.lengths, "list size": found.list_sizes}
    rows |= {label: _spread(spread) for label, spread in spreads.items() if spread}
    if found.distinct_actions:
        rows["ids"] = f"{found.distinct_actions:,} distinct; bits that vary: {_ranges(found.varying_bits) or 'none'}"
    return rows


def _spread(spread: Spread) -> str:
    return f"mean {spread.mean:.4g}, median {spread.median:g}, from {spread.min:g} to {spread.max:g}"


def _ranges(numbers: list[int]) -> str:
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
