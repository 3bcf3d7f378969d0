"""Divides steps of a program among threads.

Each part computes results of its own, so it does not matter which thread runs it. A part that its thread has not taken
up is done by the caller. The threads are used only while they measure faster, which on a busy machine they may not.
"""

import threading
import weakref
from collections.abc import Callable

import numpy as np

from rlrun.kernels.clock import nanoseconds
from rlrun.kernels.compiled import Step, bind, inlined, nogil_kernel, row_of, step_kernel
from rlrun.kernels.locks import (
    acquire,
    acquire_within,
    atomic_load,
    compare_and_swap,
    free_lock,
    new_lock,
    release,
    wake,
)
from rlrun.kernels.program import run_at
from rlrun.records import Array

# A helper's row of the board, which fills two cache lines.
_STATE, _TABLE, _LENGTH, _IS_ASLEEP, _LOCK, _IS_CLOSED = range(6)
_IDLE, _OFFERED, _TAKEN, _FAILED = range(4)
_ROW = 16
# The caller's own row.
_SHARES, _NAP_LOCK, _CLOCK, _BEGAN, _SPENT, _RUNS, _WINDOW, _SHARED_COST, _LOSSES = range(9)

# A helper spins long before it sleeps, since it would wake late, and often on the caller's own core.
_HELPER_SPINS, _CALLER_SPINS = 5_000_000, 300_000  # nanoseconds
_NAP_MICROSECONDS = 50
_WINDOW_NANOSECONDS = 25_000_000
# A trial has three windows: the helpers settle on their cores, work, and rest. More windows then follow its result.
_SETTLING, _SHARED, _ALONE = range(3)
_WINDOWS_IF_FASTER = 80
_MOST_LOSSES = 7  # The windows between trials double with each lost one, up to this many times.


class Helpers:
    """Threads that run until this object is freed."""

    def __init__(self, count: int) -> None:
        self._board = board = np.zeros((count + 1, _ROW), np.int64)
        board[0, _SHARES] = True
        board[0, _NAP_LOCK] = new_lock()
        board[1:, _LOCK] = [new_lock() for _ in range(count)]
        threads = [threading.Thread(target=bind(_serve, row), name="rlrun-helper", daemon=True) for row in board[1:]]
        for thread in threads:
            thread.start()
        weakref.finalize(self, _close, board, threads, bind(wake, then=(int,)))

    def sharing_step(self, tables: list[Array]) -> Step:
        """Gives the step that runs these tables at once. There may be one more than there are helpers."""
        return Step(_share, (self._board, np.array([(table.ctypes.data, len(table)) for table in tables])))

    def timing_steps(self) -> tuple[Step, Step]:
        """Gives a program's first and last step, which measure whether sharing pays."""
        return Step(_begin_run, (self._board[0],)), Step(_end_run, (self._board[0],))


def _close(board: Array, threads: list[threading.Thread], wake: Callable[[int], None]) -> None:
    board[1:, _IS_CLOSED] = True
    for lock, thread in zip(board[1:, _LOCK].tolist(), threads, strict=True):
        wake(lock)
        thread.join()
        free_lock(lock)
    free_lock(int(board[0, _NAP_LOCK]))


@inlined
def _changes_soon(row: Array, state: int, spin: int, clock: Array) -> bool:
    """Spins while the helper's row has this state, for a short time."""
    deadline = nanoseconds(clock) + spin
    while nanoseconds(clock) < deadline:
        for _ in range(200):
            if atomic_load(row, _STATE) != state:
                return True
    return False


@nogil_kernel
def _serve(row: Array) -> None:
    acquire(row[_LOCK], 1)  # A new lock is free.
    while not atomic_load(row, _IS_CLOSED):
        if compare_and_swap(row, _STATE, _OFFERED, _TAKEN):
            compare_and_swap(row, _STATE, _TAKEN, _IDLE if run_at(row[_TABLE], row[_LENGTH]) else _FAILED)
        elif not _changes_soon(row, _IDLE, _HELPER_SPINS, row[_ROW - 1 :]) and not atomic_load(row, _IS_CLOSED):
            compare_and_swap(row, _IS_ASLEEP, 0, 1)
            acquire(row[_LOCK], 1)


@step_kernel
def _share(board: Array, parts: Array) -> None:
    own = row_of(board, 0)
    for part in range(1, len(parts) if own[_SHARES] else 0):
        row = row_of(board, part)
        row[_TABLE] = parts[part, 0]
        row[_LENGTH] = parts[part, 1]
        compare_and_swap(row, _STATE, _IDLE, _OFFERED)
        if compare_and_swap(row, _IS_ASLEEP, 1, 0):
            release(row[_LOCK])
    is_sound = run_at(parts[0, 0], parts[0, 1])
    for part in range(1, len(parts)):
        row = row_of(board, part)
        if not own[_SHARES] or compare_and_swap(row, _STATE, _OFFERED, _IDLE):
            is_sound &= run_at(parts[part, 0], parts[part, 1])
        elif not _changes_soon(row, _TAKEN, _CALLER_SPINS, own[_CLOCK:]):
            while atomic_load(row, _STATE) == _TAKEN:  # The helper may be waiting for this very core.
                acquire_within(own[_NAP_LOCK], _NAP_MICROSECONDS, 0)
        is_sound &= not compare_and_swap(row, _STATE, _FAILED, _IDLE)
    if not is_sound:
        raise RuntimeError("a kernel raised an exception")


@step_kernel
def _begin_run(own: Array) -> None:
    own[_BEGAN] = nanoseconds(own[_CLOCK:])


@step_kernel
def _end_run(own: Array) -> None:
    own[_SPENT] += nanoseconds(own[_CLOCK:]) - own[_BEGAN]
    own[_RUNS] += 1
    if own[_SPENT] >= _WINDOW_NANOSECONDS:
        cost = own[_SPENT] // own[_RUNS]
        if own[_WINDOW] == _SHARED:
            own[_SHARED_COST] = cost
            own[_SHARES] = False
        elif own[_WINDOW] == _ALONE:
            own[_SHARES] = own[_SHARED_COST] < cost
            own[_LOSSES] = 0 if own[_SHARES] else min(own[_LOSSES] + 1, _MOST_LOSSES)
        period = 2 << own[_LOSSES] if own[_LOSSES] else _WINDOWS_IF_FASTER
        own[_WINDOW] = (own[_WINDOW] + 1) % period
        own[_SHARES] |= own[_WINDOW] == _SETTLING
        own[_SPENT] = own[_RUNS] = 0
