"""Rounds a product's factors to bfloat16, and packs each two neighbouring terms into the room of one float32.

AVX-512 multiplies two such pairs and adds both products to a float32 sum in one instruction. So the tiles see a product
with half the terms.
"""

import numpy as np

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.kernels.divided import DividedProgram
from rlrun.kernels.program import Count, variable
from rlrun.records import Array

_HALF = np.uint32(0x8000)  # of the last place that is kept
_UPPER = np.uint32(0xFFFF0000)
_SHIFT = np.uint32(16)


def count_pairs(program: DividedProgram, terms: Count) -> Count:
    pairs = variable()
    program.add(_halve, pairs[None], terms)
    return pairs


def pack(program: DividedProgram, factor: Array, rows: Count, terms: Count, pairs: Count) -> Array:
    """Gives `[rows, pairs]` for a `factor` of `[rows, terms]`. Like that one, it may be stored transposed."""
    room = (len(factor), (factor.shape[1] + 1) // 2)
    bits = factor.view(np.uint32)
    if factor.strides[1] == 4:
        packed = np.zeros(room, np.uint32)
        for own in program.row_parts(rows, None, factor.size // 8):
            program.add(_pack_rows, packed.view(np.uint16), bits, terms, *own)
        return packed
    packed = np.zeros(room[::-1], np.uint32)
    for own in program.row_parts(pairs, None, factor.size // 8):
        program.add(_pack_columns, packed, bits.T, rows, terms, *own)
    return packed.T


@step_kernel
def _halve(pairs: Array, terms: int) -> None:
    pairs[0] = (terms + 1) // 2


@step_kernel
def _pack_rows(halves: Array, bits: Array, terms: int, first: int, end: int) -> None:
    for row in range(first, end):
        target, source = row_of(halves, row), row_of(bits, row)
        for term in range(terms):
            target[term] = np.uint32(source[term] + _HALF) >> _SHIFT
        if terms % 2:
            target[terms] = 0


@step_kernel
def _pack_columns(packed: Array, bits: Array, rows: int, terms: int, first: int, end: int) -> None:
    for pair in range(first, end):
        target, low, high = row_of(packed, pair), row_of(bits, 2 * pair), row_of(bits, min(2 * pair + 1, terms - 1))
        kept = _UPPER if 2 * pair + 1 < terms else np.uint32(0)
        for row in range(rows):
            target[row] = np.uint32(low[row] + _HALF) >> _SHIFT | np.uint32(high[row] + _HALF) & kept
