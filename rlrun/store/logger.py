"""Writes a run's metrics.jsonl and episodes.csv."""

import json
import os
from codecs import BOM_UTF8
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlrun.errors import RunError, UserError
from rlrun.files import retrying, write_bytes, writing_to
from rlrun.records import Array, StateDict

EPISODE_COLUMNS = ("step", "lane", "length", "return", "shaped_return")


class RunLogger:
    """Appends to the two logs. A checkpoint holds their lengths in lines, and a resume cuts them back to those.

    If a log cannot be written, as when Excel has it open, the first add raises a RunError. The rows are kept all the
    same: the next add that succeeds writes them, and until then they are part of `state`.
    """

    def __init__(self, folder: Path) -> None:
        self._metrics = _Log(folder / "metrics.jsonl", header="")
        self._episodes = _Log(folder / "episodes.csv", header=",".join(EPISODE_COLUMNS) + "\n")

    def add_metrics(self, row: dict[str, Any]) -> None:
        self._metrics.add(json.dumps(row) + "\n")

    def add_episodes(self, rows: Array, may_raise: bool = True) -> None:
        """Without `may_raise`, a failure is left for the next add to report, so that a checkpoint can be saved."""
        self._episodes.add("%d,%d,%d,%.10g,%.10g\n" * len(rows) % tuple(rows.ravel().tolist()), may_raise)

    def read_metrics(self) -> list[dict[str, Any]]:
        return read_metrics(self._metrics.path)

    def state(self) -> StateDict:
        return {log.path.name: log.state() for log in (self._metrics, self._episodes)}

    def restore(self, state: StateDict) -> None:
        """Brings both files back to `state`. With an empty state, both begin anew."""
        for log in (self._metrics, self._episodes):
            log.restore(state.get(log.path.name, 0))


class _Log:
    def __init__(self, path: Path, header: str) -> None:
        self.path, self._header = path, header
        self._lines, self._unwritten, self._has_raised = 0, "", False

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

    def state(self) -> StateDict:
        with writing_to(self.path), suppress(PermissionError), self.path.open("ab") as file:
            os.fsync(file.fileno())
        return {"lines": self._lines, "unwritten": self._unwritten}

    def restore(self, state: StateDict | int) -> None:
        """Older checkpoints hold only the file's size in bytes, which counted each line with one LF."""
        with writing_to(self.path):
            found = self.path.read_bytes() if self.path.exists() else b""
        lines = [line + b"\n" for line in _lines_of(self.path, found) if not _is_blank(line)]
        count = b"".join(lines).count(b"\n", 0, state) if isinstance(state, int) else state["lines"]
        kept = b"".join(lines[:count])
        if not found.startswith(kept):
            write_bytes(self.path, kept)
        elif found != kept:  # Truncating needs no free space on the disk.
            with writing_to(self.path):
                retrying(lambda: os.truncate(self.path, len(kept)))
        unwritten = "" if isinstance(state, int) else state["unwritten"]
        self._lines, self._unwritten = len(lines[:count]), ""
        self.add(unwritten if kept else self._header + unwritten)

    def _write(self) -> None:
        with self.path.open("ab", buffering=0) as file:
            start, rest = file.tell(), self._unwritten.encode()
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                file.truncate(start)  # The next attempt must not follow half a row.
                raise
        self._lines += self._unwritten.count("\n")
        self._unwritten, self._has_raised = "", False


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """Returns the rows of a metrics.jsonl. A last line that is cut short is still being written, and is left out."""
    rows, lines = [], _lines_of(path, contents := path.read_bytes() if path.exists() else b"")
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


def _lines_of(path: Path, contents: bytes) -> list[bytes]:
    """An editor may have saved the file again, with a byte order mark or other line ends."""
    if contents.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise UserError(f"{path} was saved as UTF-16; save it as UTF-8")
    return contents.removeprefix(BOM_UTF8).splitlines()


def _is_blank(line: bytes) -> bool:
    return not line.strip(b" \t,;")  # A spreadsheet writes an empty row as its separators.
