"""Child processes that never outlive their parent."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

# A fork would copy torch's threads and CUDA's context in a broken state.
SPAWN = multiprocessing.get_context("spawn")
DEAD = object()


class RemoteTraceback(Exception):
    """The text of a traceback from another process, to be the `__cause__` of an error that is raised here."""


class Child:
    """A process that runs `target(connection, *arguments)`. The message None asks the target to return.

    The child ignores Ctrl-C, which is its parent's to act on. If the parent dies, the child and its descendants are
    killed `grace_seconds` later. With `import_main`, the child imports the parent's script, so that it finds the
    classes defined there.
    """

    def __init__(self, target: Callable[..., None], *arguments: Any, import_main: bool, grace_seconds: int = 0) -> None:
        self.connection, theirs = SPAWN.Pipe()
        self.process = SPAWN.Process(target=_run, args=(target, grace_seconds, theirs, *arguments), name="rlrun-worker")
        with theirs, ExitStack() as undo:
            if not (import_main and has_script()):
                undo.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
                sys.modules["__main__"] = ModuleType("__main__")
            if os.name == "posix":  # The child inherits the mask, so Ctrl-C cannot interrupt its imports.
                resource_tracker.ensure_running()  # Starting the tracker would reset the mask.
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            self.process.start()

    def send(self, message: object) -> None:
        """Sending to a dead child is no error, since the next `receive` reports its death."""
        with suppress(OSError):
            self.connection.send(message)

    def receive(self) -> Any:
        """Call this once a message is waiting or the child has died. It returns the message, or `DEAD`."""
        with suppress(EOFError, OSError):
            if self.connection.poll():
                return self.connection.recv()
        return DEAD

    def describe_exit(self) -> str:
        """Says how the process ended, such as "exited with status 3"."""
        self.process.join(3)
        return describe_status(self.process.exitcode or 0)


class ChildProcess:
    """A process of any program, with its descendants. Ctrl-C does not reach them, and they end with this process."""

    def __init__(self, command: list[str], **pipes: Any) -> None:
        own_group = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)  # Only Windows has this flag.
        self.process = subprocess.Popen(command, start_new_session=True, creationflags=own_group, **pipes)
        self._guard = None
        if os.name == "posix":
            # A shell kills the program's group a second after its stdin closes, which happens however rlrun ends.
            guard = ["/bin/sh", "-c", f"read _; sleep 1; kill -s KILL -- -{self.process.pid}"]
            silenced: Any = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True, **silenced)

    def end(self, seconds: float) -> None:
        """Kills what is left of the program after `seconds`."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
        finally:
            if self.process.returncode is None:
                _end_descendants(self.process.pid)
                self.process.kill()
            guard, self._guard = self._guard, None
            if guard:
                with guard, suppress(OSError):  # The group may be empty by now.
                    guard.kill()
                    os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_status(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", as when memory runs out" if status == -9 else ""  # Windows has no name for SIGKILL.
    return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"


def has_script() -> bool:
    """Whether `__main__` is a file. In a notebook, or for code from stdin, it is not."""
    return Path(getattr(sys.modules["__main__"], "__file__", None) or "").is_file()


def close_all(children: Sequence[Child], seconds: float) -> None:
    """Asks the children to end, and kills what is left of them and their descendants after `seconds`."""
    deadline = time.monotonic() + seconds
    for child in children:
        child.send(None)
        child.connection.close()
    for process in (child.process for child in children):
        process.join(max(deadline - time.monotonic(), 0))
        if process.is_alive():
            _end_descendants(process.pid)
        if os.name == "posix" and process.pid:
            with suppress(OSError):  # Not every child leads a process group.
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()


def traceback_text(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))


def _run(target: Callable[..., None], grace_seconds: int, connection: Connection, *arguments: Any) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

    def follow_parent() -> None:
        parent.join()
        time.sleep(grace_seconds)
        _end_descendants(os.getpid())
        os._exit(1)

    if os.name == "posix" and not grace_seconds:
        # A shell kills the child's process group even while C code holds the GIL. A child with a grace period works
        # by itself, so it stays in the terminal's group, where Ctrl-Z suspends it.
        os.setsid()
        subprocess.Popen(["/bin/sh", "-c", "trap '' INT TERM; read _; kill -s KILL 0"], stdin=parent.sentinel)
    else:
        threading.Thread(target=follow_parent, daemon=True).start()
    try:
        target(connection, *arguments)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _end_descendants(os.getpid(), by=psutil.Process.terminate)


def _end_descendants(pid: int | None, by: Callable[[psutil.Process], None] = psutil.Process.kill) -> None:
    with suppress(psutil.NoSuchProcess):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                by(descendant)
