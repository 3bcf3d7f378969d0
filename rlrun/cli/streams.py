"""Standard output and standard error, which may be closed under a running command."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from rlrun.errors import RunError


class ClosedStreamError(RunError):
    """The stream's pipe or terminal was closed."""


class Stream:
    """`sys.stdout` or `sys.stderr`, by `name`. The first write that fails raises, and later ones go nowhere.

    Any OSError counts: a closed pipe gives EPIPE, or EINVAL on Windows, and a closed terminal gives EIO.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._file = getattr(sys, name)
        self.was_closed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, text: str) -> None:
        try:
            self._file.write(text)
            self._file.flush()
        except OSError as error:
            self.was_closed = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._file.fileno())
            raise ClosedStreamError(f"cannot write to {self._name}, which was closed: {error.strerror}") from None


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keeps what environments print, also from C, out of the JSON on stdout."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        try:
            Stream("stdout").write("")
        finally:
            os.dup2(saved, 1)
            os.close(saved)
