"""What a sweep prints at its end."""

import shlex

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rlrun.experiments.events import SweepResult
from rlrun.experiments.settings import label_of
from rlrun.experiments.statistics import verdict


def print_sweep(console: Console, result: SweepResult) -> None:
    if any(group.returns for group in result.groups):
        console.print(_ranking(result, console.width))
        if text := verdict([group.ci for group in result.groups], [len(group.returns) for group in result.groups]):
            console.print(text, soft_wrap=True)
    for rank, group in enumerate(result.groups, 1):
        for finding in group.diagnosis:
            where = f"rank {rank}, {len(finding.seeds)} of {len(group.seeds)} seeds: "
            console.print(Text.assemble((where, "bold yellow"), finding.text), soft_wrap=True)
    for failure in result.failed:
        console.print(Text.assemble(("failed  ", "bold red"), f"{failure.run}: {failure.error}"), soft_wrap=True)
    if result.unfinished:
        advice = f"the same command again goes on with the {len(result.unfinished)} unfinished"
    else:
        advice = f"rlrun report {shlex.quote(result.sweep)} --out report.html"
    console.print(Text.assemble(("next    ", "bold"), advice), soft_wrap=True)


def _ranking(result: SweepResult, width: int) -> Table:
    settings = [[label_of({key: value}) for key, value in group.overrides.items()] for group in result.groups]
    widest = max((cell_len(line) for lines in settings for line in lines), default=0)
    table = Table(
        "rank",
        Column("settings", width=min(max(widest, len("settings")), width // 3), overflow="fold"),
        Column("IQM", no_wrap=True),
        Column("95% interval", no_wrap=True),
        "overlaps",
        Column("each seed", overflow="fold"),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for rank, (group, lines) in enumerate(zip(result.groups, settings, strict=True), 1):
        cells = (
            str(rank) if group.returns else "",
            "\n".join(lines),
            "" if group.iqm is None else f"{group.iqm:.4g}",
            " to ".join(f"{end:.4g}" for end in group.ci or ()),
            ", ".join(map(str, group.overlaps)),
            ", ".join(f"{value:.4g}" for value in group.returns),
        )
        table.add_row(*(Text(cell or "-") for cell in cells))
    return table
