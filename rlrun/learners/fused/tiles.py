"""A matrix product for AVX-512, from tiles that stay in registers. Each sum adds its terms in order.

BLAS first copies both factors into panels, which for a small network takes as long as multiplying them.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.compiled import step_kernel

Matrix = tuple[int, int, int]
"""An address, and the bytes to the next row and to the next column."""

_LANES = 16
_STRIP = 4 * _LANES  # the columns of the right factor that are worked on together
_MOST_TERMS = 160  # the rows of it, so that they fit the first-level cache
PANEL_FLOATS = (_MOST_TERMS + _LANES) * _STRIP

_VECTOR, _INDEX, _LANE = ir.VectorType(ir.FloatType(), _LANES), ir.IntType(64), ir.IntType(32)
_MASK, _INDICES = ir.VectorType(ir.IntType(1), _LANES), ir.VectorType(_LANE, _LANES)


class _Vectors:
    """Writes LLVM instructions on vectors of floats at whole-number addresses."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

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
        return self.builder.icmp_signed("<", _INDICES(list(range(first, first + _LANES))), counts)

    def spread(self, value: Any) -> Any:
        single = self.builder.insert_element(ir.VectorType(value.type, _LANES)(None), value, _LANE(0))
        return self.builder.shuffle_vector(single, single, _INDICES(None))

    def load(self, address: Any, mask: Any) -> Any:
        return self.call("llvm.masked.load.v16f32.p0", _VECTOR, self._pointer(address), _LANE(4), mask, _VECTOR(None))

    def store(self, value: Any, address: Any, mask: Any) -> None:
        self.call("llvm.masked.store.v16f32.p0", ir.VoidType(), value, self._pointer(address), _LANE(4), mask)

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def _pointer(self, address: Any) -> Any:
        return self.builder.inttoptr(address, _VECTOR.as_pointer())


def _tile_of(height: int, vectors: int) -> Any:
    """Makes a function that computes up to `height` rows and `vectors` vectors of a product, or adds to them."""

    def tile(context: Any, out: Any, left: Any, right: Any, shape: Any, adds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            out, left, right, (rows, inner, columns) = (cgutils.unpack_tuple(builder, part) for part in arguments[:4])
            ops = _Vectors(builder)
            masks = [ops.mask(columns, _LANES * vector) for vector in range(vectors)]
            places = [
                (ops.at(row, vector, 4 * _LANES), masks[vector])
                for row in ops.rows(out[0], out[1], rows, height)
                for vector in range(vectors)
            ]
            totals = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in places]
            with builder.if_then(arguments[4]):
                for total, place in zip(totals, places, strict=True):
                    builder.store(ops.load(*place), total)
            left_rows = ops.rows(left[0], left[1], rows, height)
            with cgutils.for_range(builder, inner) as term:
                first = ops.at(right[0], term.index, right[1])
                factors = [ops.load(ops.at(first, vector, 4 * _LANES), masks[vector]) for vector in range(vectors)]
                for row, address in enumerate(left_rows):
                    entry = builder.inttoptr(ops.at(address, term.index, left[2]), ir.FloatType().as_pointer())
                    value = ops.spread(builder.load(entry))
                    for total, factor in zip(totals[row * vectors :], factors, strict=False):
                        builder.store(
                            ops.call("llvm.fmuladd.v16f32", _VECTOR, value, factor, builder.load(total)), total
                        )
            for total, place in zip(totals, places, strict=True):
                ops.store(builder.load(total), *place)
            return _INDEX(height)

        return numba.int64(out, left, right, shape, numba.boolean), generate

    return intrinsic(tile)


def _transpose_square(context: Any, target: Any, source: Any, step: Any, rows: Any, columns: Any) -> Any:
    """Writes 16 rows of a panel from the columns of up to 16 rows that lie `step` bytes apart."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (target, source, step, rows, columns), ops, half = arguments, _Vectors(builder), _LANES // 2
        mask = ops.mask(columns)
        square = [ops.load(address, mask) for address in ops.rows(source, step, rows, _LANES)]
        # Four rounds of interleaving each row with the one half a square below it transpose the square.
        orders = [_INDICES([first + lane // 2 + lane % 2 * _LANES for lane in range(_LANES)]) for first in (0, half)]
        for _ in range(4):
            square = [
                builder.shuffle_vector(square[row], square[row + half], order)
                for row in range(half)
                for order in orders
            ]
        for row, values in enumerate(square):
            ops.store(values, ops.at(target, row, 4 * _STRIP), _MASK([1] * _LANES))
        return context.get_dummy_value()

    return numba.void(*[numba.int64] * 5), generate


def _copy_strip(context: Any, target: Any, source: Any, columns: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (target, source, columns), ops = arguments, _Vectors(builder)
        for first in range(0, _STRIP, _LANES):
            values = ops.load(ops.at(source, first, 4), ops.mask(columns, first))
            ops.store(values, ops.at(target, first, 4), _MASK([1] * _LANES))
        return context.get_dummy_value()

    return numba.void(*[numba.int64] * 3), generate


_wide_tile, _half_tile, _narrow_tile, _row_tile = _tile_of(6, 4), _tile_of(8, 2), _tile_of(8, 1), _tile_of(1, 4)
_transpose: Any = intrinsic(_transpose_square)
_copy: Any = intrinsic(_copy_strip)


@step_kernel
def tiled_matmul(panel: int, out: Matrix, left: Matrix, right: Matrix, rows: int, inner: int, columns: int) -> None:
    """`panel` is the address of `PANEL_FLOATS` floats. The rows of `out` must be contiguous."""
    most_terms = inner if inner <= _MOST_TERMS else _MOST_TERMS - 2 * _LANES
    column = 0
    while column < columns:
        term, width = 0, _STRIP if column + _STRIP < columns else columns - column
        while term < inner:
            terms = inner - term if inner - term <= _MOST_TERMS else most_terms
            strip, step = right[0] + term * right[1] + column * right[2], right[1]
            if right[2] != 4:
                for across in range(0, width, _LANES):
                    for down in range(0, terms, _LANES):
                        source = strip + across * right[2] + down * 4
                        _transpose(panel + 4 * (down * _STRIP + across), source, right[2], width - across, terms - down)
                strip, step = panel, 4 * _STRIP
            elif rows > 24 and step > 6 * _STRIP:  # rows that lie far apart would crowd the cache's sets
                for down in range(terms):
                    _copy(panel + 4 * down * _STRIP, strip + down * step, width)
                strip, step = panel, 4 * _STRIP
            row = 0
            while row < rows:
                piece, shape = (out[0] + row * out[1] + column * 4, out[1]), (rows - row, terms, width)
                factor = (left[0] + row * left[1] + term * left[2], left[1], left[2])
                if rows - row <= 2:
                    row += _row_tile(piece, factor, (strip, step), shape, term > 0)
                elif width > 2 * _LANES:
                    row += _wide_tile(piece, factor, (strip, step), shape, term > 0)
                elif width > _LANES:
                    row += _half_tile(piece, factor, (strip, step), shape, term > 0)
                else:
                    row += _narrow_tile(piece, factor, (strip, step), shape, term > 0)
            term += terms
        column += width
