"""Matrix products as steps of a program, each by BLAS or by one of rlrun's own kernels."""

import math
from contextlib import suppress
from functools import cache

import numpy as np
from llvmlite import binding

from rlrun.kernels.compiled import Step, row_of, step_kernel
from rlrun.kernels.divided import DividedProgram
from rlrun.kernels.program import Count, variable
from rlrun.learners.fused import bfloat16, blas
from rlrun.learners.fused.tiles import AVX2_LANES, AVX512_LANES, PANEL_FLOATS, tiled_matmul
from rlrun.learners.fused.zero_skipping import STRIP, WORD, choose_product, mark_columns, mark_rows, skipping_matmul
from rlrun.records import Array

Sizes = tuple[tuple[Count, Count], Count]  # the rows' start and end, and the terms
CACHE_LINE = 16  # floats
_FEWEST_TO_SKIP = 48  # rows and terms; with fewer, finding the zeros costs what skipping them saves
# Below this many multiplications, or this many rows or columns of the result, packing costs what bfloat16 saves.
_FEWEST_TO_ROUND, _NARROWEST_TO_ROUND = 4_000_000, 32


def floats(*shape: int) -> Array:
    """Gives zeros that begin at the start of a cache line."""
    padded = np.zeros((size := math.prod(shape)) + 16, np.float32)
    return padded[-padded.ctypes.data % 64 // 4 :][:size].reshape(shape)


@cache
def _has(feature: str) -> bool:
    with suppress(RuntimeError):  # LLVM cannot list the features of every processor
        return bool(binding.get_host_cpu_features().get(feature))
    return False


def vector_lanes() -> int:
    """Gives the floats in this processor's vectors, or 0 if there are no tiles for it."""
    return AVX512_LANES if _has("avx512f") else AVX2_LANES if _has("avx2") and _has("fma") else 0


def has_bfloat16() -> bool:
    """Says whether the tiles can multiply bfloat16 here. LLVM has had that instruction's form since version 16."""
    return _has("avx512bf16") and vector_lanes() == AVX512_LANES and binding.llvm_version_info >= (16,)


class ProductProgram(DividedProgram):
    """Multiplies in tiles on AVX2 and AVX-512, and else with BLAS, which has threads of its own.

    Several `threads` share the rows or the columns of each large product, which changes no bit of it.
    With `rounds`, which needs `has_bfloat16`, such a product's factors are rounded to bfloat16.
    """

    def __init__(self, threads: int = 1, rounds: bool = False) -> None:
        self._rounds = rounds
        self._lanes = vector_lanes()
        super().__init__(threads if self._lanes else 1)
        self._panels = [self.address_of(floats(PANEL_FLOATS)) for _ in range(threads)]
        self._offered: tuple[Step, Array, Array] | None = None

    def matmul(
        self,
        out: Array,
        left: Array,
        right: Array,
        *,
        rows: Count | None = None,
        inner: Count | None = None,
        learned_rows: Count | None = None,
        has_zeros: bool = False,
    ) -> None:
        """Adds `out = left @ right`, over only the first `rows` of `left` or the first `inner` of `right` if given.

        `has_zeros` says that much of `left` may be 0. `learned_rows` is as in `row_parts`.
        """
        rows = len(left) if rows is None else rows
        inner = len(right) if inner is None else inner
        columns = right.shape[1]
        if columns == 1 and left.strides[1] == right.strides[0] == 4:
            self.add(_dot_products, out, left, right.T, rows, inner)
            return
        if not self._lanes:
            operands = [(self.address_of(view), blas.leading_dimension(view)) for view in (out, left, right)]
            self.add(blas.matmul, blas.sgemm_address(), *operands, rows, inner, columns)
            return
        may_skip = has_zeros and self._lanes == AVX2_LANES and min(left.shape) >= _FEWEST_TO_SKIP
        floor = variable(-math.inf)
        nanoseconds = left.size * columns // 32 + (left.size + out.size) // 8
        if self._rounds and left.size * columns >= _FEWEST_TO_ROUND and min(out.shape) >= _NARROWEST_TO_ROUND:
            pairs = bfloat16.count_pairs(self, inner)
            left = bfloat16.pack(self, left, rows, inner, pairs)
            right = bfloat16.pack(self, right.T, columns, inner, pairs).T
            inner = pairs
        # Each thread reads all of one factor, and the smaller one costs less to pass between cores.
        if 2 * len(left) >= columns:
            for own_rows in self.row_parts(rows, learned_rows, nanoseconds):
                self._multiply(out, left, right, (own_rows, inner), floor, may_skip)
        else:
            for own in self.parts(columns, STRIP if columns >= 2 * STRIP else CACHE_LINE, nanoseconds):
                self._multiply(out[:, own], left, right[:, own], ((0, rows), inner), floor, may_skip)
        self.offer_relu(out, floor)

    def _multiply(self, out: Array, left: Array, right: Array, sizes: Sizes, floor: Array, may_skip: bool) -> None:
        whole = right.shape[1] // STRIP * STRIP if may_skip else 0  # the columns that skip zeros
        if whole:
            self._skip_zeros(out, left, right[:, :whole], sizes, floor)
        if whole < right.shape[1]:
            matrices = map(self._matrix, (out[:, whole:], left, right[:, whole:]))
            panel = self._panels[self.thread]
            kernel = tiled_matmul(self._lanes, left.dtype != np.float32)
            self.add(kernel, panel, *matrices, *sizes, right.shape[1] - whole, floor)

    def offer_relu(self, out: Array, floor: Array) -> None:
        """Says that the last step raises its results, `out`, to the variable `floor`."""
        self._offered = (self.steps[-1], out, floor)

    def fold_relu(self, values: Array) -> bool:
        """Makes the last step apply ReLU to `values` if it has offered that, which saves a sweep."""
        if not (self._offered and self.steps):
            return False
        step, out, floor = self._offered
        if is_foldable := step is self.steps[-1] and out is values:
            floor[()] = 0
        return is_foldable

    def _skip_zeros(self, out: Array, left: Array, right: Array, sizes: Sizes, floor: Array) -> None:
        """Adds a skipping and a tiled product. Each time they run, the share of zeros decides which does the work."""
        marks = np.zeros((len(right) // WORD + 1, len(left)), np.int64)
        dense_columns = variable()
        pause = variable()
        arguments = (self._panels[self.thread], *map(self._matrix, (out, left, right)), *sizes, dense_columns)
        mark, stored = (mark_rows, left) if left.strides[1] == 4 else (mark_columns, left.T)
        self.add(mark, marks, stored, *sizes, pause)
        self.add(choose_product, dense_columns[None], pause[None], marks, *sizes, right.shape[1])
        self.add(skipping_matmul, *arguments, right.shape[1], marks, floor)
        self.add(tiled_matmul(self._lanes, False), *arguments, floor)

    def _matrix(self, view: Array) -> tuple[int, ...]:
        return self.address_of(view), *view.strides


@step_kernel
def _dot_products(out: Array, left: Array, column: Array, rows: int, inner: int) -> None:
    """Multiplies by a single column, for which a tile would use one lane of each vector."""
    factors = row_of(column, 0)
    for row in range(rows):
        values = row_of(left, row)
        total = np.float32(0)
        for term in range(inner):
            total += values[term] * factors[term]
        row_of(out, row)[0] = total
