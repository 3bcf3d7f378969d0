"""Loops in LLVM instructions, with the hints on unrolling that Numba has no way to give."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.records import Array

_INDEX = ir.IntType(64)
_NOT_UNROLLED = ("llvm.loop.unroll.disable",)  # copies of a tile would need more registers than there are
_INTERLEAVED = ("llvm.loop.interleave.count", ir.IntType(32)(4))


def counting(builder: Any, count: Any, hint: tuple[Any, ...] = _NOT_UNROLLED) -> AbstractContextManager[Any]:
    """Runs the block `count` times, and yields the index."""
    return _until(builder, _INDEX(0), count, lambda index: builder.add(index, _INDEX(1)), hint)


@contextmanager
def each_set_bit(builder: Any, word: Any) -> Iterator[Any]:
    """Runs the block for each bit that is set, from the lowest, and yields the bit's place."""
    with _until(builder, word, _INDEX(0), lambda rest: builder.and_(rest, builder.sub(rest, _INDEX(1)))) as rest:
        yield builder.cttz(rest, cgutils.true_bit)


@contextmanager
def _until(
    builder: Any, first: Any, end: Any, advance: Callable[[Any], Any], hint: tuple[Any, ...] = _NOT_UNROLLED
) -> Iterator[Any]:
    module = builder.module
    before = builder.block
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("!=", first, end), body, after)
    builder.position_at_end(body)
    yield (value := builder.phi(_INDEX))
    value.add_incoming(first, before)
    value.add_incoming(following := advance(value), builder.block)
    hints = ir.MDValue(module, [], name=str(len(module.metadata)))
    hints.operands = (hints, module.add_metadata(list(hint)))  # LLVM wants a loop's hints to begin with themselves
    builder.cbranch(builder.icmp_signed("!=", following, end), body, after).set_metadata("llvm.loop", hints)
    builder.position_at_end(after)


def _map_into(context: Any, target: Any, function: Any, sources: Any) -> Any:
    """Fills a contiguous row with a function of others' entries.

    It works on four vectors at a time. On AVX2, LLVM would take one, and a long formula would wait on its own results.
    """
    call = context.resolve_function_type(function, tuple(source.dtype for source in sources), {})

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = (arguments[0], *cgutils.unpack_tuple(builder, arguments[2]))
        to, *rows = (
            context.make_array(kind)(context, builder, at) for kind, at in zip((target, *sources), values, strict=True)
        )
        compute = context.get_function(function, call)
        with counting(builder, to.nitems, _INTERLEAVED) as index:
            entries = [builder.load(builder.gep(row.data, [index])) for row in rows]
            builder.store(compute(builder, entries), builder.gep(to.data, [index]))
        return context.get_dummy_value()

    return numba.void(target, function, sources), generate


map_into: Callable[[Array, Callable[..., Any], tuple[Array, ...]], None] = intrinsic(_map_into)
