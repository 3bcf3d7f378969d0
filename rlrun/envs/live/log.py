"""game.log: what live games print beside their answers."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from logging.handlers import MemoryHandler, RotatingFileHandler
from pathlib import Path

MAX_BYTES = 32 << 20

OUTPUT = logging.getLogger("rlrun.games")
OUTPUT.propagate = False
OUTPUT.setLevel(logging.INFO)


@contextmanager
def collecting_output() -> Iterator[Callable[[Path], None]]:
    """Games start before a run's folder exists, so their lines wait until the yielded function is given the file."""
    with closing(waiting := MemoryHandler(capacity=1)):

        def write_to(path: Path) -> None:
            if os.access(path.parent, os.W_OK):  # A run in a folder that is only readable can still be evaluated.
                waiting.setTarget(RotatingFileHandler(path, "a", MAX_BYTES, 1, encoding="utf-8", delay=True))
                waiting.flush()

        OUTPUT.addHandler(waiting)
        try:
            yield write_to
        finally:
            OUTPUT.removeHandler(waiting)
            if waiting.target:
                waiting.target.close()
