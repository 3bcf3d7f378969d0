"""SIGINT and SIGTERM as a request to stop, so that training gets to save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic


class StopRequest:
    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._made_at = 0.0

    def is_made(self) -> bool:
        return self.signal_number is not None

    def make(self, number: int, _: object) -> None:
        if self.signal_number is None:
            self.signal_number, self._made_at = number, monotonic()
        # A later Ctrl-C gets out of an environment that hangs. Launchers may deliver the first one twice.
        elif number == signal.SIGINT and monotonic() - self._made_at > 1:
            raise KeyboardInterrupt


@contextmanager
def keeping_signal_handlers() -> Iterator[list[int]]:
    """Yields the signals that this thread may handle, and puts their handlers back afterwards."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield list(before)
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def catching_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    with keeping_signal_handlers() as numbers:
        for number in numbers:
            signal.signal(number, request.make)
        yield request
