"""Formats that the commands' output shares."""

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_LABEL_STYLES = {"diagnosis": "bold yellow", "failed": "bold red"}


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def by_name(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in figures.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def plain_table(*columns: Column | str) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def print_rows(console: Console, rows: list[tuple[str, str]]) -> None:
    """Prints each text after its label, with the texts aligned."""
    width = max(len(label) for label, _ in rows) + 2
    for label, text in rows:
        console.print(Text.assemble((label.ljust(width), _LABEL_STYLES.get(label, "bold")), text), soft_wrap=True)
