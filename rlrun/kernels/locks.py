"""Locks from Python's C API and atomic operations, which kernels can use on every platform."""

import ctypes
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic

from rlrun.kernels.compiled import kernel

acquire: Any = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
"""Takes a lock and whether to wait for it. Gives whether it was acquired."""
acquire_within: Any = types.ExternalFunction(
    "PyThread_acquire_lock_timed", types.intc(types.intp, types.int64, types.intc)
)
"""Takes a lock, the most microseconds to wait, and 0."""
release: Any = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))
new_lock = ctypes.PYFUNCTYPE(ctypes.c_ssize_t)(("PyThread_allocate_lock", ctypes.pythonapi))
free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_ssize_t)(("PyThread_free_lock", ctypes.pythonapi))


@kernel
def wake(lock: int) -> None:
    """Releases a lock that another thread waits for."""
    release(lock)


def _entry(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])


def _load(context: Any, words: Any, index: Any) -> Any:
    """Reads an int64 that another thread writes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_entry(context, builder, signature, arguments), "acquire", 8)

    return numba.int64(words, numba.intp), generate


def _swap(context: Any, words: Any, index: Any, expected: Any, value: Any) -> Any:
    """Writes `value` if the entry is as `expected`, and gives whether it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entry = _entry(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(entry, arguments[2], arguments[3], "seq_cst"), 1)

    return numba.boolean(words, numba.intp, numba.int64, numba.int64), generate


atomic_load: Any = intrinsic(_load)
compare_and_swap: Any = intrinsic(_swap)
