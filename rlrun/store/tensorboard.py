"""Writes the rows of metrics.jsonl as TensorBoard events."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlrun.errors import ConfigError, install_hint
from rlrun.records import flattened
from rlrun.system.files import writing_to


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise ConfigError("log.tensorboard", install_hint("tensorboard"))


class TensorBoardWriter:
    """A command empties the old event files and adds all rows to a new one, so rows that a resume undid are gone."""

    def __init__(self, folder: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._folder = folder
        with writing_to(folder):
            for old in folder.glob("events.out.tfevents.*"):
                os.truncate(old, 0)  # A running TensorBoard never moves past a file that was deleted.
            # The purge tells a TensorBoard that is already running to forget what it has read.
            self._writer = SummaryWriter(str(folder), purge_step=0, flush_secs=5)

    def add(self, row: dict[str, Any]) -> None:
        with writing_to(self._folder):
            for name, value in flattened(row).items():
                if name != "step":
                    self._writer.add_scalar(name, value, row["step"])

    def close(self) -> None:
        with writing_to(self._folder):
            self._writer.close()
