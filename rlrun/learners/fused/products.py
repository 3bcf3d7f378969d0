"""Matrix products as steps of a program, each by BLAS or by one of rlrun's own kernels."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np
from llvmlite import binding

from rlrun.kernels.compiled import Step, inlined, row_of, step_kernel
from rlrun.kernels.program import Count, Program, variable
from rlrun.kernels.threads import Helpers
from rlrun.learners.fused import blas
from rlrun.learners.fused.tiles import AVX2_LANES, AVX512_LANES, PANEL_FLOATS, tiled_matmul
from rlrun.learners.fused.zero_skipping import STRIP, WORD, choose_product, mark_columns, mark_rows, skipping_matmul
from rlrun.records import Array

_LEAST_NANOSECONDS = 5000  # of a part that is worth passing to another thread
CACHE_LINE = 16  # floats
_FEWEST_TO_SKIP = 48  # rows and terms; with fewer, finding the zeros costs what skipping them saves


Share = tuple[int, int, int]
"""From the first to the second of as many equal parts as the third says."""


@inlined
def rows_of_share(rows: int, share: Share) -> range:
    return range(rows * share[0] // share[2], rows * share[1] // share[2])


def floats(*shape: int) -> Array:
    """Gives zeros that begin at the start of a cache line."""
    padded = np.zeros((size := math.prod(shape)) + 16, np.float32)
    return padded[-padded.ctypes.data % 64 // 4 :][:size].reshape(shape)


@cache
def vector_lanes() -> int:
    """Gives the floats in this processor's vectors, or 0 if there are no tiles for it."""
    with suppress(RuntimeError):  # LLVM cannot list the features of every processor
        has = binding.get_host_cpu_features().get
        return AVX512_LANES if has("avx512f") else AVX2_LANES if has("avx2") and has("fma") else 0
    return 0


class ProductProgram(Program):
    """Multiplies in tiles on AVX2 and AVX-512, and else with BLAS.

    Several `threads` share the columns of each large product, which changes no bit of it.
    """

    def __init__(self, threads: int = 1) -> None:
        super().__init__()
        self._lanes = vector_lanes()
        self.helpers = Helpers(threads - 1) if threads > 1 and self._lanes else None  # BLAS has threads of its own.
        self._panels = [self.address_of(floats(PANEL_FLOATS)) for _ in range(threads)]
        self._panel = self._panels[0]
        self._offered: tuple[Step, Array, Array] | None = None

    def matmul(
        self,
        out: Array,
        left: Array,
        right: Array,
        *,
        rows: Count | None = None,
        inner: Count | None = None,
        has_zeros: bool = False,
    ) -> None:
        """Adds `out = left @ right`, over only the first `rows` of `left` or the first `inner` of `right` if given.

        `has_zeros` says that much of `left` may be 0.
        """
        sizes = (len(left) if rows is None else rows, len(right) if inner is None else inner)
        if right.shape[1] == 1 and left.strides[1] == right.strides[0] == 4:
            self.add(_dot_products, out, left, right.T, *sizes)
        elif not self._lanes:
            operands = [(self.address_of(view), blas.leading_dimension(view)) for view in (out, left, right)]
            self.add(blas.matmul, blas.sgemm_address(), *operands, *sizes, right.shape[1])
        else:
            may_skip = has_zeros and self._lanes == AVX2_LANES and min(left.shape) >= _FEWEST_TO_SKIP
            floor = variable(-math.inf)
            columns = right.shape[1]
            for own in self.parts(columns, STRIP if columns >= 2 * STRIP else CACHE_LINE, left.size * columns // 32):
                self._multiply(out[:, own], left, right[:, own], sizes, floor, may_skip)
            self.offer_relu(out, floor)

    def parts(self, size: int, unit: int, nanoseconds: int) -> Iterator[slice]:
        """Cuts a range at multiples of `unit`. The steps that the caller adds for each part will run side by side.

        `nanoseconds` is a rough cost of all of them.
        """
        units = -(-size // unit)
        count = min(self.helpers.count + 1, size // unit, nanoseconds // _LEAST_NANOSECONDS) if self.helpers else 1
        if count < 2 or not self.helpers:
            yield slice(0, size)
            return
        outer = self.steps
        tables = []
        for part in range(count):
            self._panel = self._panels[part]
            self.steps = []
            yield slice(part * units // count * unit, min((part + 1) * units // count * unit, size))
            tables.append(self.table())
        self._panel = self._panels[0]
        self._kept += tables
        self.steps = outer
        outer.append(self.helpers.sharing_step(tables))

    def shares(self, nanoseconds: int) -> Iterator[Share]:
        """Is `parts` for rows whose number varies. A kernel finds its own with `rows_of_share`."""
        for own in self.parts(whole := len(self._panels), 1, nanoseconds):
            yield own.start, own.stop, whole

    def _multiply(
        self, out: Array, left: Array, right: Array, sizes: tuple[Count, Count], floor: Array, may_skip: bool
    ) -> None:
        whole = right.shape[1] // STRIP * STRIP if may_skip else 0  # the columns that skip zeros
        if whole:
            self._skip_zeros(out, left, right[:, :whole], sizes, floor)
        if whole < right.shape[1]:
            matrices = map(self._matrix, (out[:, whole:], left, right[:, whole:]))
            self.add(tiled_matmul(self._lanes), self._panel, *matrices, *sizes, right.shape[1] - whole, floor)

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

    def _skip_zeros(self, out: Array, left: Array, right: Array, sizes: tuple[Count, Count], floor: Array) -> None:
        """Adds a skipping and a tiled product. Each time they run, the share of zeros decides which does the work."""
        marks = np.zeros((len(right) // WORD + 1, len(left)), np.int64)
        dense_columns = variable()
        pause = variable()
        arguments = (self._panel, *map(self._matrix, (out, left, right)), *sizes, dense_columns)
        mark, stored = (mark_rows, left) if left.strides[1] == 4 else (mark_columns, left.T)
        self.add(mark, marks, stored, *sizes, pause)
        self.add(choose_product, dense_columns[None], pause[None], marks, *sizes, right.shape[1])
        self.add(skipping_matmul, *arguments, right.shape[1], marks, floor)
        self.add(tiled_matmul(self._lanes), *arguments, floor)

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
