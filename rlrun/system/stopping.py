"""Turns the signals that end a process into a request to stop, so that training gets to save."""

import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic, sleep
from typing import Any

# SIGHUP comes when a terminal closes, and SIGBREAK is Ctrl-Break on Windows. Each system has one of the two.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
REPEAT_SECONDS = 1.0  # Launchers may deliver one signal twice, so a second one counts only after this long.
STUCK_SECONDS = 5.0


class Stopped(KeyboardInterrupt):
    """A signal has cut the work in hand short."""


class StopRequest:
    """Notes the first signal. With `at_once` it raises `Stopped`, and otherwise the caller is to poll `is_made`.

    A second signal raises `Stopped` as soon as `can_interrupt` allows, which gets out of an environment that hangs.
    A second Ctrl-C does not ask.
    """

    def __init__(self, at_once: bool = False) -> None:
        self.signal_number: int | None = None
        self.can_interrupt: Callable[[], bool] = lambda: at_once
        self.is_saving, self.handled_at = False, 0.0
        self._at_once, self._made_at = at_once, 0.0
        self._timer: threading.Timer | None = None

    def is_made(self) -> bool:
        return self.signal_number is not None

    def was_repeated(self) -> bool:
        return self.handled_at > self._made_at

    def handle(self, number: int, _: object) -> None:
        is_first, self.handled_at = self.signal_number is None, monotonic()
        is_repeat, self._timer = self._timer is not None and self._timer.finished.is_set(), None
        if is_first:
            self.signal_number, self._made_at = number, self.handled_at
        is_late = self.handled_at - self._made_at > REPEAT_SECONDS
        if self._at_once or (is_late and not self.is_saving and self.can_interrupt()):
            raise Stopped
        if is_late and number == signal.SIGINT and not is_repeat:
            raise Stopped
        if not is_first:
            self.deliver_again(number)

    def deliver_again(self, number: int) -> None:
        def deliver() -> None:
            timer.finished.set()
            if self._timer is timer:
                _send_to_main_thread(number)

        self._timer = timer = threading.Timer(0.1, deliver)
        timer.daemon = True
        timer.start()

    def close(self) -> None:
        self._timer = None


_active: list[StopRequest] = []


def raise_if_stopped() -> None:
    """Ends a wait that may last for ever, once a signal has asked to stop."""
    if _active and _active[-1].is_made():
        raise Stopped


@contextmanager
def keeping_signal_handlers() -> Iterator[list[int]]:
    """Yields the signals that this thread may handle, and puts their handlers back afterwards."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS if is_main}
    try:
        # Under nohup, SIGHUP is ignored and must stay so.
        yield [number for number in before if number.name != "SIGHUP" or before[number] != signal.SIG_IGN]
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def catching_signals(at_once: bool = False) -> Iterator[StopRequest]:
    request, usual_hook = StopRequest(at_once), sys.unraisablehook

    def on_unraisable(unraisable: Any) -> None:
        """Python drops what a callback from C raises, such as those that LLVM makes while Numba compiles."""
        if unraisable.exc_type is Stopped and request.signal_number:
            request.deliver_again(request.signal_number)
        else:
            usual_hook(unraisable)

    with keeping_signal_handlers() as numbers:
        for number in numbers:
            signal.signal(number, request.handle)
        _active.append(request)
        sys.unraisablehook = on_unraisable
        try:
            yield request
        finally:
            request.close()
            _active.remove(request)
            sys.unraisablehook = usual_hook


@contextmanager
def watching_for_deadlock(give_up: Callable[[int], None]) -> Iterator[None]:
    """Calls `give_up` with a second signal's number if Python cannot handle it, because C code never returns."""
    reader, writer = socket.socketpair()

    def watch() -> None:
        with reader:
            signals = (byte[0] for byte in iter(lambda: reader.recv(1), b"") if byte[0] in STOP_SIGNALS)
            next(signals, None)
            for number in signals:
                came_at = monotonic()
                sleep(STUCK_SECONDS)
                if _active and _active[-1].handled_at < came_at - REPEAT_SECONDS / 2 and not _active[-1].is_saving:
                    give_up(number)

    with writer:
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)


def _send_to_main_thread(number: int) -> None:
    """Only a signal to that very thread wakes it from a system call. Windows wakes it for any."""
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, number)
    else:
        signal.raise_signal(number)
