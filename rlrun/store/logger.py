"""Writes a run's metrics.jsonl and episodes.csv."""

import json
import os
from pathlib import Path
from typing import Any

from rlrun.files import writing_to
from rlrun.records import Array, StateDict

EPISODE_COLUMNS = ("step", "lane", "length", "return", "shaped_return")


class RunLogger:
    """Appends to the two logs. A checkpoint holds their sizes, and a resume cuts them back to those sizes."""

    def __init__(self, folder: Path) -> None:
        self._metrics, self._episodes = folder / "metrics.jsonl", folder / "episodes.csv"

    def add_metrics(self, row: dict[str, Any]) -> None:
        _append(self._metrics, json.dumps(row) + "\n")

    def add_episodes(self, rows: Array) -> None:
        _append(self._episodes, "%d,%d,%d,%.10g,%.10g\n" * len(rows) % tuple(rows.ravel().tolist()))

    def read_metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._metrics.read_bytes().splitlines()]

    def state(self) -> StateDict:
        sizes = {}
        for path in (self._metrics, self._episodes):
            with writing_to(path), path.open("ab") as file:
                os.fsync(file.fileno())
                sizes[path.name] = file.tell()
        return sizes

    def restore(self, sizes: StateDict) -> None:
        """Cuts both files back to `sizes`. With no sizes, both begin anew."""
        for path, header in ((self._metrics, ""), (self._episodes, ",".join(EPISODE_COLUMNS) + "\n")):
            with writing_to(path), path.open("a+b") as file:
                file.seek(0)
                # Only whole lines are kept, since someone may have edited the file.
                if not file.truncate(file.read(sizes.get(path.name, 0)).rfind(b"\n") + 1):
                    file.write(header.encode())


def _append(path: Path, text: str) -> None:
    with writing_to(path), path.open("ab") as file:
        file.write(text.encode())
