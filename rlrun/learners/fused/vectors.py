"""The pieces of a matrix product, as LLVM instructions on vectors of any number of floats."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.learners.fused.loops import counting

_INDEX, _LANE = ir.IntType(64), ir.IntType(32)


class _BFloat16(ir.Type):  # type: ignore[misc]
    """llvmlite lacks this type."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat16)

    def __hash__(self) -> int:
        return hash(_BFloat16)


class Vectors:
    """Writes LLVM instructions on vectors of floats at whole-number addresses. A mask of None takes every lane."""

    def __init__(self, builder: Any, lanes: int) -> None:
        self.builder = builder
        self.lanes = lanes
        self.floats = ir.VectorType(ir.FloatType(), lanes)
        self.indices = ir.VectorType(_LANE, lanes)

    def at(self, address: Any, index: Any, step: Any) -> Any:
        index, step = (_INDEX(value) if isinstance(value, int) else value for value in (index, step))
        return self.builder.add(address, self.builder.mul(index, step))

    def rows(self, address: Any, step: Any, count: Any, wanted: int) -> list[Any]:
        """Gives `wanted` rows' addresses. Past the `count` that exist, the last one is repeated."""
        last = self.builder.sub(count, _INDEX(1))
        indices = [
            self.builder.select(self.builder.icmp_signed("<", _INDEX(row), last), _INDEX(row), last)
            for row in range(wanted)
        ]
        return [self.at(address, index, step) for index in indices]

    def mask(self, count: Any, first: int = 0) -> Any:
        """Marks the lanes that lie below `count`, where lane 0 stands for `first`."""
        counts = self.spread(self.builder.trunc(count, _LANE))
        return self.builder.icmp_signed("<", self.indices(list(range(first, first + self.lanes))), counts)

    def spread(self, value: Any) -> Any:
        single = self.builder.insert_element(ir.VectorType(value.type, self.lanes)(None), value, _LANE(0))
        return self.builder.shuffle_vector(single, single, self.indices(None))

    def entry(self, address: Any) -> Any:
        """Loads one float into every lane."""
        return self.spread(self.builder.load(self.builder.inttoptr(address, ir.FloatType().as_pointer())))

    def load(self, address: Any, mask: Any = None) -> Any:
        pointer = self.builder.inttoptr(address, self.floats.as_pointer())
        if mask is None:
            return self.builder.load(pointer, align=4)
        return self._call("masked.load.{}.p0", self.floats, pointer, _LANE(4), mask, self.floats(None))

    def store(self, value: Any, address: Any, mask: Any = None) -> None:
        pointer = self.builder.inttoptr(address, self.floats.as_pointer())
        if mask is None:
            self.builder.store(value, pointer, align=4)
        else:
            self._call("masked.store.{}.p0", ir.VoidType(), value, pointer, _LANE(4), mask)

    def add_product(self, total: Any, first: Any, second: Any) -> None:
        self.builder.store(self._call("fmuladd.{}", self.floats, first, second, self.builder.load(total)), total)

    def add_pair_products(self, total: Any, first: Any, second: Any) -> None:
        """Is `add_product` for lanes that each hold two bfloat16 numbers. Only AVX-512 has it."""
        pairs = [self.builder.bitcast(factor, ir.VectorType(_BFloat16(), 2 * self.lanes)) for factor in (first, second)]
        self.builder.store(
            self._call("x86.avx512bf16.dpbf16ps.512", self.floats, self.builder.load(total), *pairs), total
        )

    def at_least(self, value: Any, floor: Any) -> Any:
        """Gives the larger of the two in each lane, and keeps a NaN."""
        return self.builder.select(self.builder.fcmp_ordered("<", value, floor := self.spread(floor)), floor, value)

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [one.type for one in arguments])
        name = name.format(f"v{self.lanes}f32")
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}"), arguments)


def tile_of(lanes: int, height: int, vectors: int, is_masked: bool = True, in_pairs: bool = False) -> Any:
    """Makes a function that computes up to `height` rows and `vectors` vectors of a product, or adds to them.

    Without masks, the product must have all those columns. Results are raised to `floor`. It returns `height`.
    With `in_pairs`, the factors are packed as in `bfloat16.py`.
    """

    def tile(context: Any, out: Any, left: Any, right: Any, shape: Any, adds: Any, floor: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            out, left, right, (rows, inner, columns) = (cgutils.unpack_tuple(builder, part) for part in arguments[:4])
            ops = Vectors(builder, lanes)
            masks = [ops.mask(columns, lanes * vector) if is_masked else None for vector in range(vectors)]
            places = [
                (ops.at(row, vector, 4 * lanes), masks[vector])
                for row in ops.rows(out[0], out[1], rows, height)
                for vector in range(vectors)
            ]
            totals = [cgutils.alloca_once_value(builder, ops.floats(None)) for _ in places]
            with builder.if_then(arguments[4]):
                for total, place in zip(totals, places, strict=True):
                    builder.store(ops.load(*place), total)
            add_product = ops.add_pair_products if in_pairs else ops.add_product
            left_rows = ops.rows(left[0], left[1], rows, height)
            with counting(builder, inner) as term:
                first = ops.at(right[0], term, right[1])
                factors = [ops.load(ops.at(first, vector, 4 * lanes), masks[vector]) for vector in range(vectors)]
                for row, address in enumerate(left_rows):
                    value = ops.entry(ops.at(address, term, left[2]))
                    for total, factor in zip(totals[row * vectors :], factors, strict=False):
                        add_product(total, value, factor)
            for total, place in zip(totals, places, strict=True):
                ops.store(ops.at_least(builder.load(total), arguments[5]), *place)
            return _INDEX(height)

        return numba.int64(out, left, right, shape, numba.boolean, numba.float32), generate

    return intrinsic(tile)


def transposer_of(lanes: int, strip: int) -> Any:
    """Makes a function that writes `lanes` rows of a panel from the columns of up to as many rows, `step` bytes apart.

    The panel's rows have `strip` floats.
    """

    def transpose(context: Any, target: Any, source: Any, step: Any, rows: Any, columns: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            target, source, step, rows, columns = arguments
            ops = Vectors(builder, lanes)
            half = lanes // 2
            mask = ops.mask(columns)
            square = [ops.load(address, mask) for address in ops.rows(source, step, rows, lanes)]
            # Interleaving each row with the one half a square below it, log2(lanes) times, transposes the square.
            orders = [ops.indices([at + lane // 2 + lane % 2 * lanes for lane in range(lanes)]) for at in (0, half)]
            for _ in range(half.bit_length()):
                square = [
                    builder.shuffle_vector(square[row], square[row + half], order)
                    for row in range(half)
                    for order in orders
                ]
            for row, values in enumerate(square):
                ops.store(values, ops.at(target, row, 4 * strip))
            return context.get_dummy_value()

        return numba.void(*[numba.int64] * 5), generate

    return intrinsic(transpose)


def copier_of(lanes: int, strip: int) -> Any:
    """Makes a function that fills a panel's row of `strip` floats from the first `columns` of a row."""

    def copy(context: Any, target: Any, source: Any, columns: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            target, source, columns = arguments
            ops = Vectors(builder, lanes)
            for first in range(0, strip, lanes):
                ops.store(ops.load(ops.at(source, first, 4), ops.mask(columns, first)), ops.at(target, first, 4))
            return context.get_dummy_value()

        return numba.void(*[numba.int64] * 3), generate

    return intrinsic(copy)
