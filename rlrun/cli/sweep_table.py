"""What `sweep` and `tune` print at their end."""

import shlex
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rlrun.cli.text import counted, number, plain_table, print_rows
from rlrun.experiments.events import Finalist, Group, SweepResult, TuneResult
from rlrun.experiments.settings import label_of
from rlrun.experiments.statistics import verdict


def print_sweep(console: Console, result: SweepResult) -> None:
    if any(group.returns for group in result.groups):
        _print_ranking(console, result.groups, result.estimated)
    failures = [("failed", f"{failure.run}: {failure.error}") for failure in result.failed]
    if result.unfinished:
        advice = f"the same command again goes on with the {len(result.unfinished)} unfinished"
    else:
        advice = f"rlrun report {shlex.quote(result.sweep)} --out report.html"
    print_rows(console, [*failures, ("next", advice)])


def print_tuning(console: Console, result: TuneResult) -> None:
    rows = [("searched", f"{counted(result.trials, 'trial')}, {result.pruned} pruned, in {result.steps:,} steps")]
    if result.failed:
        rows.append(("failed", f"{len(result.failed)}, such as {result.failed[0].run}: {result.failed[0].error}"))
    if mattered := [f"{key} {share:.0%}" for key, share in result.importance.items() if share >= 0.1]:
        rows.append(("mattered", ", ".join(mattered)))
    if result.config is None:
        rows.append(("next", "the same command again goes on"))
    else:
        _print_ranking(console, result.finalists, result.estimated, diagnosed=1)
        rows.append(("best", label_of(result.best or {}) or "the starting config; no trial beat it on fresh seeds"))
        rows.append(("next", f"rlrun train {shlex.quote(result.config)}"))
        rows.append(("", f"rlrun report {shlex.quote(result.study)} --out report.html"))
    print_rows(console, rows)


def _print_ranking(
    console: Console, groups: Sequence[Group], are_estimates: bool, diagnosed: int | None = None
) -> None:
    """Prints the table, the verdict, and the diagnosis of the first `diagnosed` groups or of all."""
    console.print(_ranking(groups, console.width))
    if are_estimates:
        console.print("These are estimates from the logged episodes. Nothing was played.", soft_wrap=True)
    if text := verdict([group.ci for group in groups], [len(group.returns) for group in groups]):
        console.print(text, soft_wrap=True)
    for rank, group in enumerate(groups[:diagnosed], 1):
        for finding in group.diagnosis:
            where = f"rank {rank}, {len(finding.seeds)} of {len(group.seeds)} seeds: "
            console.print(Text.assemble((where, "bold yellow"), finding.text), soft_wrap=True)


def _ranking(groups: Sequence[Group], width: int) -> Table:
    settings = [
        [group.name]
        if isinstance(group, Finalist)
        else [label_of({key: value}) for key, value in group.overrides.items()]
        for group in groups
    ]
    widest = max((cell_len(line) for lines in settings for line in lines), default=0)
    table = plain_table(
        "rank",
        Column("settings", width=min(max(widest, len("settings")), width // 3), overflow="fold"),
        Column("IQM", no_wrap=True),
        Column("95% interval", no_wrap=True),
        "overlaps",
        Column("each seed", overflow="fold"),
    )
    for rank, (group, lines) in enumerate(zip(groups, settings, strict=True), 1):
        cells = (
            str(rank) if group.returns else "",
            "\n".join(lines),
            number(group.iqm),
            " to ".join(map(number, group.ci or ())),
            ", ".join(map(str, group.overlaps)),
            ", ".join(map(number, group.returns)),
        )
        table.add_row(*(Text(cell or "-") for cell in cells))
    return table
