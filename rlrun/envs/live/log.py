"""game.log: what live games print beside their answers."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from logging.handlers import MemoryHandler, RotatingFileHandler
from pathlib import Path

from rlrun.system.files import write_error

MAX_BYTES = 32 << 20

OUTPUT = logging.getLogger("rlrun.games")
OUTPUT.propagate = False
OUTPUT.setLevel(logging.INFO)
_UNRAISED: list[Exception] = []


class _LogFile(RotatingFileHandler):
    """Stops writing at its first failure, and keeps the error for the main thread to raise."""

    has_failed = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.has_failed:
            super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        self.has_failed = True
        _UNRAISED.append(write_error(Path(self.baseFilename), sys.exception()))


def log_line(label: int, line: bytes) -> None:
    """`label` is the id of the line's process, or the port that it came to."""
    OUTPUT.info("[%d] %s", label, line.decode(errors="replace").rstrip())


def raise_if_unwritten() -> None:
    """Raises once if the log could not be written."""
    if _UNRAISED:
        raise _UNRAISED.pop()


@contextmanager
def collecting_output() -> Iterator[Callable[[Path], None]]:
    """Buffers the games' lines until the yielded function is given the file. Games start before the folder exists."""
    with closing(waiting := MemoryHandler(capacity=1)):

        def write_to(path: Path) -> None:
            if os.access(path.parent, os.W_OK):  # A run in a folder that is only readable can still be evaluated.
                waiting.setTarget(_LogFile(path, "a", MAX_BYTES, 1, encoding="utf-8", delay=True))
                waiting.flush()

        OUTPUT.addHandler(waiting)
        try:
            yield write_to
            raise_if_unwritten()
        finally:
            OUTPUT.removeHandler(waiting)
            _UNRAISED.clear()
            if waiting.target:
                with suppress(OSError):  # Each line is flushed, so this can only repeat a failure.
                    waiting.target.close()
