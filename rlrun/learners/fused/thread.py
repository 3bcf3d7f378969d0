"""Runs the fused learner's rounds on a thread that never takes Python's global lock.

A round can be as short as 200 µs, and handing it to a Python thread and back costs half of that. The two threads signal
each other with locks from Python's C API, which kernels can use on every platform.
"""

import ctypes
import threading
from typing import Any

import numpy as np
from numba import types

from rlrun.kernels.compiled import bind, kernel, nogil_kernel
from rlrun.kernels.program import run
from rlrun.learners.fused.learner import FusedLearner
from rlrun.records import Array

# A thread that slept wakes late, and often on the other's core. So it keeps trying for about 300 µs an update first.
_TRIES_AN_UPDATE = 10_000
_STOP = -1

_acquire: Any = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
_release: Any = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_ssize_t)(("PyThread_allocate_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_ssize_t)(("PyThread_free_lock", ctypes.pythonapi))


@kernel
def _signal(lock: int) -> None:
    _release(lock)


@nogil_kernel
def _wait_for(lock: int, count: Array) -> None:
    for _ in range(_TRIES_AN_UPDATE * count[0]):
        if _acquire(lock, 0):
            return
    _acquire(lock, 1)


@nogil_kernel
def _serve(table: Array, count: Array, ordered: int, done: int) -> None:
    _wait_for(ordered, count)
    while count[0] != _STOP:
        run(table, count[0])
        _release(done)
        _wait_for(ordered, count)


class FusedThread:
    """The compiled twin of `background.PythonThread`."""

    def __init__(self, learner: FusedLearner) -> None:
        self._learner, self._count, self._is_running = learner, np.zeros(1, np.int64), False
        self.failure: BaseException | None = None
        self._locks = ordered, done = _new_lock(), _new_lock()
        self._order, self._wait = bind(_signal, ordered), bind(_wait_for, done, self._count)
        serve = bind(_serve, learner.program.table(), self._count, ordered, done)
        for lock in self._locks:  # Both are signals, and start taken.
            _wait_for(lock, self._count)
        self._thread = threading.Thread(target=self._serve, args=[serve, done], name="rlrun-learner", daemon=True)
        self._thread.start()

    def start(self, count: int, lr: float, beta: float) -> None:
        self._learner.prepare_round(count, lr, beta)
        self._count[0], self._is_running = count, True
        self._order()

    def wait(self) -> None:
        if self._is_running:
            self._is_running = False
            self._wait()

    def close(self) -> None:
        self.wait()
        self._count[0] = _STOP
        self._order()
        self._thread.join()
        for lock in self._locks:
            _free_lock(lock)

    def _serve(self, serve: Any, done: int) -> None:
        try:
            serve()
        except BaseException as error:
            self.failure = error
            _signal(done)
