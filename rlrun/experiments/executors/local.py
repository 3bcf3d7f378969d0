"""Worker processes on this machine. Each does one job after another, and one that dies costs only its job."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Self

import msgspec

from rlrun.experiments.executors.jobs import POLL_SECONDS, Ended, Job, Message
from rlrun.experiments.executors.worker import encode, end_descendants

# Not multiprocessing, which would run the caller's script again. A terminal's Ctrl-C is left to the sweep.
_START = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
del sys.argv[1:]
from rlrun.experiments.executors.worker import serve
serve()
"""


class _Worker:
    def __init__(self, inbox: "Inbox") -> None:
        self.job: Job | None = None
        command = [sys.executable, "-P", "-u", "-c", _START, *map(os.fspath, sys.path)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._inbox, self._reader = inbox, Thread(target=self._read, daemon=True)
        self._reader.start()
        Thread(target=self._await_exit, daemon=True).start()

    def send(self, order: Job | None) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # `_await_exit` reports it
            self.process.stdin.write(encode(order))
            self.process.stdin.flush()

    def dismiss(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()

    def _read(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                # Start-up hooks may print before the worker takes stdout, and a kill may cut a line.
                with suppress(ValueError, msgspec.ValidationError):
                    self._inbox.put((self, msgspec.convert(json.loads(line), Message)))

    def _await_exit(self) -> None:
        status = self.process.wait()
        self._reader.join(1)  # a child that it forked may hold the pipe open
        self._inbox.put((self, status))


Inbox = SimpleQueue[tuple[_Worker, Message | int]]


class Pool:
    def __init__(self, ready: int = 0) -> None:
        """`ready` workers start at once, and others as they are needed."""
        self._inbox: Inbox = SimpleQueue()
        self._workers = [_Worker(self._inbox) for _ in range(ready)]
        self._dismissed: list[_Worker] = []

    def start(self, job: Job) -> None:
        worker = next((worker for worker in self._workers if worker.job is None), None)
        if worker is None:
            self._workers.append(worker := _Worker(self._inbox))
        worker.job = job
        worker.send(job)

    def news(self) -> Iterator[Message]:
        try:
            worker, message = self._inbox.get(timeout=POLL_SECONDS)
        except Empty:
            return
        if isinstance(message, int):
            self._dismiss(worker)
            if worker.job is None:
                return
            message = Ended(worker.job.number, "crashed", _describe_exit(message))
        if isinstance(message, Ended):
            worker.job = None
            if message.how in ("crashed", "stopped"):  # a CUDA error, for one, spoils its process
                self._dismiss(worker)
        yield message

    def stop(self) -> None:
        for worker in self._workers:
            worker.send(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for worker in list(self._workers):
            self._dismiss(worker)
        for worker in self._dismissed:
            if failure is KeyboardInterrupt and worker.process.poll() is None:
                end_descendants(worker.process.pid)
                worker.process.kill()
            worker.process.wait()

    def _dismiss(self, worker: _Worker) -> None:
        if worker in self._workers:
            self._workers.remove(worker)
            self._dismissed.append(worker)
            worker.dismiss()


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status}"
    hint = ", as when memory runs out" if -status == signal.SIGKILL else ""
    return f"its process was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
