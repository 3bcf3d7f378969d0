"""How kernels are compiled, cached and called, and the random numbers that they share."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple, SupportsIndex, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils, event
from numba.extending import intrinsic

from rlrun.kernels.cache import KernelCache
from rlrun.records import Array, Listener, Notice

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered so that they vectorize. NaN and infinity keep their meaning.
_FASTMATH = {"reassoc", "contract", "nsz"}


def _jit(function: Callable[..., Any], **options: bool) -> Any:
    """Applies `numba.njit`, with no reference counts and no C wrapper. Both options are private to Numba."""
    options |= {"no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(function, fastmath=_FASTMATH, error_model="numpy", **options)
    # Types a constant argument as any other, or Numba would compile the callee once more for each constant.
    typed_call = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: typed_call(tuple(map(numba.types.unliteral, kinds)), named)
    return compiled


def _cached(function: Function, **options: bool) -> Function:
    compiled = _jit(function, **options)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compiles a function that allocates nothing, and so needs no reference counts."""
    return _cached(function)


def nogil_kernel(function: Function) -> Function:
    """Compiles a kernel that lets other Python threads run while it works."""
    return _cached(function, nogil=True)


def step_kernel(function: Function) -> Function:
    """Compiles a kernel for the fused learner's programs. Python cannot call it, which halves the time to compile."""
    return _cached(function, no_cpython_wrapper=True)


def inlined(function: Function) -> Function:
    """Compiles a small helper of kernels, with no entry point or cache of its own."""
    return cast(Function, _jit(function, no_cpython_wrapper=True, forceinline=True))


def _span(context: Any, flat: Any, start: Any, length: Any) -> Any:
    """`flat[start : start + length]`, without the clamping that costs a slice more than a short row's work."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(flat)(context, builder, arguments[0])
        view.data = builder.gep(view.data, [arguments[1]])
        view.nitems = arguments[2]
        view.shape = cgutils.pack_array(builder, [arguments[2]])
        return view._getvalue()

    return flat(flat, numba.intp, numba.intp), generate


def _row_of(context: Any, matrix: Any, index: Any) -> Any:
    """`matrix[index]` for a matrix whose rows are contiguous, as a type over which loops vectorize."""
    row_type = matrix.copy(ndim=1, layout="C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.make_array(matrix)(context, builder, arguments[0])
        row = context.make_array(row_type)(context, builder)
        offset = builder.mul(builder.extract_value(whole.strides, 0), arguments[1])
        row.data = builder.bitcast(
            builder.gep(builder.bitcast(whole.data, cgutils.voidptr_t), [offset]), whole.data.type
        )
        row.nitems = builder.extract_value(whole.shape, 1)
        row.itemsize = whole.itemsize
        row.shape, row.strides = (cgutils.pack_array(builder, [value]) for value in (row.nitems, row.itemsize))
        return row._getvalue()

    return row_type(matrix, numba.intp), generate


def _copy_into(context: Any, target: Any, source: Any) -> Any:
    """Fills a contiguous array from another of its size and type, with no loop to compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, of = (
            context.make_array(kind)(context, builder, at) for kind, at in zip(signature.args, arguments, strict=True)
        )
        cgutils.raw_memcpy(builder, to.data, of.data, to.nitems, to.itemsize)
        return context.get_dummy_value()

    is_plain_copy = target.layout == source.layout == "C" and target.dtype == source.dtype
    return (numba.void(target, source), generate) if is_plain_copy else None


span: Callable[[Array, int, int], Array] = intrinsic(_span)
row_of: Callable[[Array, SupportsIndex], Array] = intrinsic(_row_of)
copy_into: Callable[[Array, Array], None] = intrinsic(_copy_into)


def bind(function: Any, *fixed: Any, then: tuple[Any, ...] = ()) -> Callable[..., Any]:
    """Compiles a kernel now and fixes its first arguments; calls skip Numba's dispatch on types.

    `then` describes the arguments that each call passes: `int`, `float`, or an example of a record or an array.
    Calls are not checked against it.
    """
    examples = [kind() if isinstance(kind, type) else kind for kind in then]
    signature = tuple(map(numba.typeof, (*fixed, *examples)))
    bound = partial(function.compile(signature), *fixed)
    vars(bound).update(kernel=function, signature=signature)
    return bound


def step_of(bound: Any, *arguments: Any, result: Array | None = None) -> "Step":
    """Gives a call of what `bind` returned as a step, which needs no further compiling."""
    return Step(bound.kernel, (*bound.args, *arguments), bound.signature, result)


class Step(NamedTuple):
    """A call of a kernel on buffers that never move.

    An array of no axes is a variable: the kernel gets the number that it holds at the time of the call. Arrays of
    several axes may be slices of wider ones, and one compilation serves them all.
    """

    kernel: Any
    arguments: tuple[Any, ...]
    types: tuple[Any, ...] | None = None
    """The arguments' types, if the kernel has been compiled for others than those of a step."""
    result: Array | None = None
    """In a program, the start of this array takes what the kernel returns."""

    @property
    def signature(self) -> tuple[Any, ...]:
        return self.types or tuple(map(_type_in_step, self.arguments))

    def bound(self) -> Callable[[], None]:
        """Gives the call as a Python function."""
        call = self.kernel.compile(self.signature)
        arguments = list(self.arguments)
        variables = [(at, value) for at, value in enumerate(arguments) if getattr(value, "shape", None) == ()]

        def run() -> None:
            for at, variable in variables:
                arguments[at] = variable.item()
            call(*arguments)

        return run


def _type_in_step(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        is_contiguous = argument.ndim == 1 and argument.flags.c_contiguous
        return _array_type(argument.dtype, argument.ndim, "C" if is_contiguous else "A")
    if type(argument) is tuple:
        return _tuple_type(tuple(map(_type_in_step, argument)))
    return numba.int64 if type(argument) is int else numba.typeof(argument)


@cache
def _tuple_type(members: tuple[Any, ...]) -> Any:
    return numba.types.BaseTuple.from_types(members)


@cache
def _array_type(dtype: np.dtype[Any], axes: int, layout: str) -> Any:
    return numba.types.Array(numba.from_dtype(dtype), axes, layout) if axes else numba.from_dtype(dtype)


@contextmanager
def announcing_compilation(listener: Listener) -> Iterator[None]:
    """Sends one notice if a kernel inside the block is not in the cache.

    Garbage is not collected while a kernel compiles, since each collection would walk all of torch's objects.
    """

    class Compilations(event.Listener):  # type: ignore[misc]
        heard = False
        depth = 0
        was_collecting = False

        def on_start(self, _: object) -> None:
            if not self.depth:
                self.was_collecting = gc.isenabled()
                gc.disable()
            self.depth += 1
            if not self.heard:
                self.heard = True
                listener(Notice("compiling the kernels; later runs load them from the cache"))

        def on_end(self, _: object) -> None:
            self.depth -= 1
            if self.was_collecting and not self.depth:
                gc.enable()

    with event.install_listener("numba:compile", Compilations()):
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
