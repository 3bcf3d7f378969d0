"""How kernels are compiled, cached and called, and the random numbers that they share."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from hashlib import blake2b
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils, event
from numba.extending import intrinsic
from numpy.typing import NDArray

from rlrun.records import Listener, Notice

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered so that they vectorize. NaN and infinity keep their meaning.
_FASTMATH = {"reassoc", "contract", "nsz"}


@cache
def _fingerprint(module_name: str) -> str:
    """Digests a module's source, and the constants, records and functions that it imports from rlrun.

    Numba compiles those into a kernel, and itself notices only a change in the kernel's own file.
    """
    module = sys.modules[module_name]
    digest = blake2b(Path(inspect.getfile(module)).read_bytes(), digest_size=8)
    for name, value in vars(module).items():
        origin = getattr(inspect.getmodule(getattr(value, "py_func", value)), "__name__", "")
        if name.isupper() and isinstance(value, int | float | tuple | np.generic | np.dtype):
            digest.update(repr(value).encode())
        elif origin.startswith("rlrun.") and origin != module_name:
            digest.update(_fingerprint(origin).encode())
    return digest.hexdigest()


def _cache_folder(module_name: str) -> str:
    root = numba.config.CACHE_DIR or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return str(Path(root, "rlrun", _fingerprint(module_name)))


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing, and so needs no reference counts."""
    compiled = numba.njit(function, fastmath=_FASTMATH, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _cache_folder(function.__module__)
    with suppress(RuntimeError):  # nowhere to write: compile in each process
        compiled.enable_caching()
    numba.config.CACHE_DIR = users_folder
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Compile a small helper of kernels, with no entry point or cache of its own."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True, "_nrt": False}
    return cast(Function, numba.njit(function, fastmath=_FASTMATH, error_model="numpy", **options))


def pasted(function: Function) -> Function:
    """Paste a helper into its callers: without reference counts, a compiled function cannot return a view."""
    return cast(Function, numba.njit(function, inline="always"))


def _span(context: Any, flat: Any, start: Any, length: Any) -> Any:
    """`flat[start : start + length]`, without the clamping that costs a slice more than a short row's work."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(flat)(context, builder, arguments[0])
        view.data, view.nitems = builder.gep(view.data, [arguments[1]]), arguments[2]
        view.shape = cgutils.pack_array(builder, [arguments[2]])
        return view._getvalue()

    return flat(flat, numba.intp, numba.intp), generate


span: Callable[[NDArray[Any], int, int], NDArray[Any]] = intrinsic(_span)


def bind(function: Callable[..., Any], *fixed: Any, then: tuple[Any, ...] = ()) -> Callable[..., Any]:
    """Compile a kernel now and fix its first arguments; calls skip Numba's dispatch on types.

    `then` describes the arguments that each call passes: `int`, `float`, or an example of a record or an array.
    Calls are not checked against it.
    """
    examples = [kind() if isinstance(kind, type) else kind for kind in then]
    signature = tuple(map(numba.typeof, (*fixed, *examples)))
    return partial(cast(Any, function).compile(signature), *fixed)


@contextmanager
def announcing_compilation(listener: Listener) -> Iterator[None]:
    """Sends one notice if a kernel inside the block is not in the cache."""

    class FirstCompile(event.Listener):  # type: ignore[misc]
        heard = False

        def on_start(self, _: object) -> None:
            if not self.heard:
                self.heard = True
                listener(Notice("compiling the kernels; later runs load them from the cache"))

        def on_end(self, _: object) -> None:
            """Only the start matters."""

    with event.install_listener("numba:compile", FirstCompile()):
        yield


@inlined
def random_bits(key: Any, counter: Any) -> Any:
    """Output number `counter` of the SplitMix64 stream `key` (Steele et al., 2014)."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def random_unit(key: Any, counter: Any) -> float:
    """Uniform in [0, 1)."""
    return float(np.int64(random_bits(key, counter) >> np.uint64(11)) * 2.0**-53)


@inlined
def is_legal(legal: Any, where: Any, action: int) -> bool:
    """A mask of None allows every action; Numba drops the branch that does not apply."""
    if legal is None:
        return True
    return bool(legal[where][action])


@inlined
def is_alive(alive: Any, at: Any) -> bool:
    if alive is None:
        return True
    return bool(alive[at])


@inlined
def weight_at(weights: Any, at: Any) -> Any:
    if weights is None:
        return np.float32(1)
    return weights[at]
