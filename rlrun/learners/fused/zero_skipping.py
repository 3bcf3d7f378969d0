"""A matrix product for AVX2 that skips the zeros of its left factor, as ReLU leaves them.

It adds the other terms in the order of `tiles.py`, so which of the two runs changes no result.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.kernels.compiled import row_of, span, step_kernel
from rlrun.learners.fused.loops import counting, each_set_bit
from rlrun.learners.fused.tiles import AVX2_LANES, Matrix, Rows, panel_filler
from rlrun.learners.fused.vectors import Vectors
from rlrun.records import Array

STRIP = 8 * AVX2_LANES  # the columns that are summed together; eight vectors keep both multipliers busy
WORD = 64  # the terms that one word of marks covers
_MOST_TERMS = WORD + 16  # so that a bias needs no sweep of its own
_DENSE_ABOVE = 0.55  # the share of terms from which the tiles measured faster
_PAUSE = 31  # calls that do not look for zeros after one that found too few
_INDEX = ir.IntType(64)


def _marks_of_word(context: Any, address: Any) -> Any:
    """Sets a bit for each of `WORD` floats that is not 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ops = Vectors(builder, WORD)
        return builder.bitcast(builder.fcmp_unordered("!=", ops.load(arguments[0]), ops.floats(None)), _INDEX)

    return numba.int64(numba.int64), generate


def _count_bits(context: Any, word: Any) -> Any:
    return numba.int64(numba.int64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


def _sum_marked(context: Any, out: Any, left: Any, marks: Any, panel: Any, words: Any, adds: Any, floor: Any) -> Any:
    """Computes `STRIP` columns of one row, or adds to them. `left` and `marks` are each an address and a step."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        out, left, marks, panel, words, adds, floor = arguments
        left, marks = (cgutils.unpack_tuple(builder, one) for one in (left, marks))
        ops = Vectors(builder, AVX2_LANES)
        offsets = range(0, STRIP, ops.lanes)
        totals = {offset: cgutils.alloca_once_value(builder, ops.floats(None)) for offset in offsets}
        with builder.if_then(adds):
            for offset, total in totals.items():
                builder.store(ops.load(ops.at(out, offset, 4)), total)
        with counting(builder, words) as word:
            bits = builder.load(builder.inttoptr(ops.at(marks[0], word, marks[1]), _INDEX.as_pointer()))
            first = builder.mul(word, _INDEX(WORD))
            entries = ops.at(left[0], first, left[1])
            factors = ops.at(panel, first, 4 * STRIP)
            with each_set_bit(builder, bits) as term:
                value = ops.entry(ops.at(entries, term, left[1]))
                row = ops.at(factors, term, 4 * STRIP)
                for offset, total in totals.items():
                    ops.add_product(total, value, ops.load(ops.at(row, offset, 4)))
        for offset, total in totals.items():
            ops.store(ops.at_least(builder.load(total), floor), ops.at(out, offset, 4))
        return context.get_dummy_value()

    return numba.void(numba.int64, left, marks, numba.int64, numba.int64, numba.boolean, numba.float32), generate


_marks_of: Any = intrinsic(_marks_of_word)
_bits_in: Any = intrinsic(_count_bits)
_sum: Any = intrinsic(_sum_marked)
_fill_panel = panel_filler(AVX2_LANES, STRIP)


@step_kernel
def mark_rows(marks: Array, left: Array, own: Rows, inner: int, pause: int) -> None:
    """Sets bit `term % WORD` of `marks[term // WORD, row]` where `left[row, term]` is not 0."""
    for row in range(own[0], 0 if pause else own[1]):
        values = row_of(left, row)
        whole = inner // WORD
        last = np.int64(0)
        for word in range(whole):
            row_of(marks, word)[row] = _marks_of(values.ctypes.data + 4 * WORD * word)
        for bit in range(inner - whole * WORD):
            last |= np.int64(values[np.uint64(whole * WORD + bit)] != 0) << bit
        row_of(marks, whole)[row] = last


@step_kernel
def mark_columns(marks: Array, transposed: Array, own: Rows, inner: int, pause: int) -> None:
    """Is `mark_rows` for a left factor that is stored transposed."""
    rows = own[1] - own[0]
    for term in range(0 if pause else inner):
        values = span(row_of(transposed, term), own[0], rows)
        words = span(row_of(marks, term // WORD), own[0], rows)
        bit = 1 << term % WORD
        kept = -1 if term % WORD else 0  # a word's first term clears it
        for row in range(rows):
            words[row] = words[row] & kept | bit * (values[row] != 0)


@step_kernel
def choose_product(dense_columns: Array, pause: Array, marks: Array, own: Rows, inner: int, columns: int) -> None:
    """Gives all `columns` to the tiles if too few terms are 0, and else none."""
    if pause[0]:
        pause[0] -= 1
        return
    count = 0
    rows = own[1] - own[0]
    for word in range((inner + WORD - 1) // WORD):
        words = span(row_of(marks, word), own[0], rows)
        for row in range(rows):
            count += _bits_in(words[row])
    dense_columns[0], pause[0] = (columns, _PAUSE) if count > _DENSE_ABOVE * rows * inner else (0, 0)


@step_kernel
def skipping_matmul(
    panel: int,
    out: Matrix,
    left: Matrix,
    right: Matrix,
    own: Rows,
    inner: int,
    first: int,
    columns: int,
    marks: Array,
    floor: float,
) -> None:
    """Computes the columns from `first` to `columns`, in whole strips. The rest is as in `tiled_matmul`."""
    column = first
    while column < columns and own[0] < own[1]:
        term = 0
        while term < inner:
            terms = inner - term if inner - term <= _MOST_TERMS else WORD
            _fill_panel(panel, right[0] + term * right[1] + column * right[2], right, terms, STRIP)
            first_marks = np.int64(row_of(marks, term // WORD).ctypes.data)
            words = (terms + WORD - 1) // WORD
            lowest = floor if term + terms == inner else -math.inf
            for row in range(own[0], own[1]):
                factor = (left[0] + row * left[1] + term * left[2], left[2])
                own_marks = (first_marks + 8 * row, marks.strides[0])
                _sum(out[0] + row * out[1] + column * 4, factor, own_marks, panel, words, term > 0, lowest)
            term += terms
        column += STRIP
