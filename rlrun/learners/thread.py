"""Runs a learner's rounds of updates on a second thread.

A round can be as short as 200 µs, and passing Python's global lock back and forth costs half of that. So the threads
signal each other from kernels, and a learner that is one program runs without ever taking that lock.
"""

import threading
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch

from rlrun.kernels.compiled import bind, nogil_kernel
from rlrun.kernels.locks import acquire, free_lock, new_lock, release, wake
from rlrun.kernels.program import run
from rlrun.learners.fused.learner import FusedLearner
from rlrun.learners.learner import Learner
from rlrun.records import Array

# A waiting thread spins for about 300 µs an update before it sleeps, since it would wake late, and often on the other
# thread's core.
_SPINS_AN_UPDATE = 10_000
_STOP = -1


@nogil_kernel
def _wait_for(lock: int, count: Array) -> None:
    for _ in range(_SPINS_AN_UPDATE * count[0]):
        if acquire(lock, 0):
            return
    acquire(lock, 1)


@nogil_kernel
def _serve_program(table: Array, count: Array, ordered: int, done: int) -> None:
    _wait_for(ordered, count)
    while count[0] != _STOP:
        run(table, count[0])
        release(done)
        _wait_for(ordered, count)


class _Signal:
    """A lock from Python's C API, which kernels can use on every platform. `wait` returns once for each `send`."""

    def __init__(self, count: Array) -> None:
        self.lock = new_lock()
        self.send = bind(wake, self.lock)
        self.wait = bind(_wait_for, self.lock, count)
        self.wait()  # A new lock is free.


class LearnerThread:
    """Runs one round at a time, and ends at the first `failure`. On a GPU, rounds have a CUDA stream of their own."""

    def __init__(self, learner: Learner) -> None:
        self.failure: BaseException | None = None
        self._learner = learner
        self._fused = learner if type(learner) is FusedLearner else None  # Its subclasses run Python between updates.
        self._is_running = False
        self._count = np.zeros(1, np.int64)  # a program's updates in this round, or `_STOP`
        self._ordered, self._begun, self._done = (_Signal(self._count) for _ in range(3))
        device = learner.network.device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        serve: Callable[[], None] = self._serve_in_python
        if self._fused:
            table = self._fused.program.table()
            serve = bind(_serve_program, table, self._count, self._ordered.lock, self._done.lock)
        arguments = (serve, torch.get_num_threads())
        self._thread = threading.Thread(target=self._run, args=arguments, name="rlrun-learner", daemon=True)
        self._thread.start()

    def start(self, count: int, lr: float, beta: float) -> None:
        if self._fused:
            self._fused.prepare_round(count, lr, beta)
            self._count[0] = count
            self._ordered.send()
        else:
            if self._stream:
                self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
            self._round = (count, lr, beta)
            self._ordered.send()
            self._begun.wait()  # This gives up the global lock, for which the round would otherwise wait 5 ms.
        self._is_running = True

    def wait(self) -> None:
        if self._is_running:
            self._is_running = False
            self._done.wait()

    def close(self) -> None:
        """Joins the thread, since torch aborts if Python shuts down under it."""
        self.wait()
        self._count[0] = _STOP
        self._ordered.send()
        self._thread.join()
        for signal in (self._ordered, self._begun, self._done):
            free_lock(signal.lock)

    def _run(self, serve: Callable[[], None], threads: int) -> None:
        torch.set_num_threads(threads)  # OpenMP and MKL keep this number for each thread.
        try:
            serve()
        except BaseException as error:
            self.failure = error
            self._done.send()

    def _serve_in_python(self) -> None:
        self._ordered.wait()
        while self._count[0] != _STOP:
            self._begun.send()
            with torch.cuda.stream(self._stream) if self._stream else nullcontext():
                self._learner.learn(*self._round)
            if self._stream:
                self._stream.synchronize()
            self._done.send()
            self._ordered.wait()
