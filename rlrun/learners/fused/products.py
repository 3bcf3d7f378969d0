"""Matrix products as steps of a program, each by BLAS or by rlrun's own tiles."""

import math
from contextlib import suppress
from functools import cache

import numpy as np
from llvmlite import binding

from rlrun.learners.fused import blas
from rlrun.learners.fused.program import Count, Program
from rlrun.learners.fused.tiles import AVX2_LANES, AVX512_LANES, PANEL_FLOATS, tiled_matmul
from rlrun.records import Array

_THIN, _MOST_THIN_TERMS = 8, 320  # a product within these is too small to share among threads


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
    """Takes the tiles if it can. With `prefers_blas`, or if BLAS has several threads, only thin products do."""

    def __init__(self, prefers_blas: bool = False) -> None:
        super().__init__()
        self._sgemm, self._limit = blas.sgemm_address(), blas.small_product_limit()
        self._lanes, self._panel = vector_lanes(), self.address_of(floats(PANEL_FLOATS))
        self._prefers_blas = prefers_blas or blas.thread_count() > 1

    @property
    def multiplies_in_place(self) -> bool:
        """Says whether large products go to a BLAS that does not copy their factors."""
        return bool(self._limit) and (self._prefers_blas or not self._lanes)

    def matmul(
        self, out: Array, left: Array, right: Array, *, rows: Count | None = None, inner: Count | None = None
    ) -> None:
        """Adds `out = left @ right`, over only the first `rows` of `left` or the first `inner` of `right` if given."""
        shape = (len(left) if rows is None else rows, len(right) if inner is None else inner, right.shape[1])
        matrices = [(self.address_of(view), *view.strides) for view in (out, left, right)]
        is_thin = (len(left) == 1 or min(right.shape) < _THIN) and len(right) <= _MOST_THIN_TERMS
        if self._lanes and (is_thin or not self._prefers_blas):
            self.add(tiled_matmul(self._lanes), self._panel, *matrices, *shape)
        else:
            leading = map(blas.leading_dimension, (out, left, right))
            described = [(*matrix, size) for matrix, size in zip(matrices, leading, strict=True)]
            self.add(blas.matmul, self._sgemm, *described, *shape, self._limit)
