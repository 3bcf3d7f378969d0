"""Writes a run's metrics.jsonl and episodes.csv."""

import json
import os
import re
from codecs import BOM_UTF8
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.errors import RunError, UserError
from rlrun.records import Array
from rlrun.records.state import LogState
from rlrun.store.migrations import logged_lines
from rlrun.system.files import retrying, write_bytes, writing_to

EPISODE_COLUMNS = ("step", "lane", "length", "return", "shaped_return")
_EMPTY = LogState(lines=0, unwritten="", columns=list(EPISODE_COLUMNS), is_widened=False)


class RunLogger:
    """Appends to the two logs. A checkpoint holds their lengths in lines, and a resume cuts them back to those.

    If a log cannot be written, as when Excel has it open, the first add raises a RunError. The rows are kept all the
    same: the next add that succeeds writes them, and until then they are part of `state`.
    """

    def __init__(self, folder: Path) -> None:
        self._metrics = _Log(folder / "metrics.jsonl")
        self._episodes = _Table(folder / "episodes.csv")

    def add_metrics(self, row: dict[str, Any]) -> None:
        self._metrics.add(json.dumps(row) + "\n")

    def add_episodes(self, rows: Array, info: dict[str, Array] | None = None, may_raise: bool = True) -> None:
        """`rows` holds the `EPISODE_COLUMNS`. A name of `info` gets a further column, in which NaN is an empty cell.

        Without `may_raise`, a failure is left for the next add to report, so that a checkpoint can be saved.
        """
        info = info or {}
        table = self._episodes
        # Names come in the order of their first values, so the file does not depend on when this is called.
        table.add_columns(sorted(info, key=lambda name: np.isnan(info[name]).argmin()))
        if further := table.columns[len(EPISODE_COLUMNS) :]:
            rows = np.column_stack([rows, *(info.get(name, np.full(len(rows), np.nan)) for name in further)])
        text = ("%d,%d,%d,%.10g,%.10g" + ",%.10g" * len(further) + "\n") * len(rows) % tuple(rows.ravel().tolist())
        table.add(text.replace("nan", "") if further else text, may_raise)

    def read_metrics(self) -> list[dict[str, Any]]:
        return read_metrics(self._metrics.path)

    def state(self) -> dict[str, LogState]:
        return {log.path.name: log.state() for log in (self._metrics, self._episodes)}

    def restore(self, state: dict[str, LogState] | None) -> None:
        """Brings both files back to `state`. Without one, both begin anew."""
        for log in (self._metrics, self._episodes):
            log.restore(state[log.path.name] if state else _EMPTY)


class _Log:
    header = ""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines = 0
        self._unwritten = ""
        self._has_raised = False

    def add(self, text: str, may_raise: bool = True) -> None:
        self._unwritten += text
        try:
            with writing_to(self.path):
                if self._has_raised:
                    self._write()
                else:
                    retrying(self._write)
        except RunError:
            if may_raise and not self._has_raised:
                self._has_raised = True
                raise

    def state(self) -> LogState:
        with writing_to(self.path), suppress(PermissionError), self.path.open("ab") as file:
            os.fsync(file.fileno())
        return {"lines": self._lines, "unwritten": self._unwritten}

    def restore(self, state: LogState) -> None:
        with writing_to(self.path):
            found = self.path.read_bytes() if self.path.exists() else b""
        lines = self._rows_in(found)
        count = logged_lines(state, lines)
        kept = b"".join(lines[:count])
        if not found.startswith(kept):
            write_bytes(self.path, kept)
        elif found != kept:  # Truncating needs no free space on the disk.
            with writing_to(self.path):
                retrying(lambda: os.truncate(self.path, len(kept)))
        self._lines = len(lines[:count])
        self._unwritten = ""
        self.add(state["unwritten"] if kept else self.header + state["unwritten"])

    def _rows_in(self, contents: bytes) -> list[bytes]:
        return [line + b"\n" for line in _lines_of(self.path, contents) if not _is_blank(line)]

    def _write(self) -> None:
        with self.path.open("ab", buffering=0) as file:
            start = file.tell()
            rest = self._unwritten.encode()
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                file.truncate(start)  # The next attempt must not follow half a row.
                raise
        self._lines += self._unwritten.count("\n")
        self._unwritten = ""
        self._has_raised = False


class _Table(_Log):
    """episodes.csv. When it gains a column, the earlier rows get an empty cell."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.columns = list(EPISODE_COLUMNS)
        self._is_widened = False

    def add_columns(self, names: list[str]) -> None:
        if new := [name for name in names if name not in self.columns]:
            self.columns = self.columns + new
            self._is_widened = True

    def state(self) -> LogState:
        return super().state() | {"columns": self.columns, "is_widened": self._is_widened}

    def restore(self, state: LogState) -> None:
        self.columns = list(state["columns"])
        self._is_widened = state["is_widened"]
        self.header = _header_of(self.columns) + "\n"
        super().restore(state)

    def _rows_in(self, contents: bytes) -> list[bytes]:
        """Gives the rows with today's columns, so a resume also drops the columns that came after its checkpoint."""
        rows = super()._rows_in(contents)
        width = len(self.columns)
        if not rows or (width == len(EPISODE_COLUMNS) and rows[0].count(b",") < width):
            return rows
        cells = [_header_of(self.columns).encode(), *(row[:-1] + b"," * width for row in rows[1:])]
        return [b",".join(row.split(b",")[:width]) + b"\n" for row in cells]

    def _write(self) -> None:
        if self._is_widened:
            rows = self._rows_in(self.path.read_bytes() + self._unwritten.encode())
            write_bytes(self.path, b"".join(rows))
            self._lines = len(rows)
            self._unwritten = ""
            self._is_widened = False
        super()._write()


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """Returns the rows of a metrics.jsonl. A last line that is cut short is still being written, and is left out."""
    contents = path.read_bytes() if path.exists() else b""
    lines = _lines_of(path, contents)
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            row = json.loads(line)
        except ValueError:
            if _is_blank(line) or (number == len(lines) and not contents.endswith(b"\n")):
                continue
            row = None
        if not (isinstance(row, dict) and {"step", "seconds"} <= row.keys()):
            raise UserError(f"{path}, line {number}: damaged; expected JSON with `step` and `seconds`")
        rows.append(row)
    return rows


def _header_of(columns: list[str]) -> str:
    """Joins the names. One that a spreadsheet would read as a formula, also after a semicolon, gets an apostrophe.

    Commas, quotes and control characters, which the name of a side or an agent may hold, are written as in a URL.
    """
    names = (re.sub(r'[,"\x00-\x1f]', lambda found: f"%{ord(found[0]):02X}", name) for name in columns)
    return re.sub(r"(?<=[,;])(?=\s*[-+=@])", "'", ",".join(names))


def _lines_of(path: Path, contents: bytes) -> list[bytes]:
    """Splits into lines, allowing for a byte order mark and for the line ends of any editor."""
    if contents.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise UserError(f"{path} was saved as UTF-16; save it as UTF-8")
    return contents.removeprefix(BOM_UTF8).splitlines()


def _is_blank(line: bytes) -> bool:
    return not line.strip(b" \t,;")  # A spreadsheet writes an empty row as its separators.
