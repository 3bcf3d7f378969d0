"""Matrix products through SciPy's sgemm."""

from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic
from threadpoolctl import ThreadpoolController

from rlrun.kernels.compiled import step_kernel
from rlrun.records import Array

Matrix = tuple[int, int, int, int]
"""An address, the bytes to the next row and to the next column, and the leading dimension, negative if transposed."""

_STRIP, _FEWEST_ROWS = 48, 32  # the sizes of piece that measured fastest


def sgemm_address() -> int:
    return int(get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))


def small_product_limit() -> int:
    """Up to how many multiplications BLAS works on matrices in place, which is up to a third faster; 0 if never.

    OpenBLAS does that on AVX-512 and on one thread. Past the limit it first copies them into panels.
    """
    libraries = _libraries().info()
    in_place = all(
        library.get("architecture") in ("SkylakeX", "Cooperlake", "SapphireRapids") and library["num_threads"] == 1
        for library in libraries
    )
    return 100**3 if libraries and in_place else 0


def thread_count() -> int:
    return max((library["num_threads"] for library in _libraries().info()), default=1)


def leading_dimension(view: Array) -> int:
    row_step, column_step = view.strides
    return int(max(row_step // 4, view.shape[1]) if column_step == 4 else -max(column_step // 4, len(view)))


@cache
def _libraries() -> Any:
    """Finding the libraries takes milliseconds, so it is done once, after SciPy's is loaded."""
    sgemm_address()
    return ThreadpoolController().select(user_api="blas")


def _call_sgemm(context: Any, sgemm: Any, out: Any, left: Any, right: Any, shape: Any) -> Any:
    """Each matrix is its address and its leading dimension.

    Sizes go by reference as 64-bit integers. On a little-endian machine, a BLAS of 32-bit integers reads the same.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def pointer(value: Any) -> Any:
            return builder.bitcast(cgutils.alloca_once_value(builder, value), cgutils.voidptr_t)

        def matrix(argument: Any) -> tuple[Any, Any, Any]:
            address, leading = cgutils.unpack_tuple(builder, argument)
            is_transposed = builder.icmp_signed("<", leading, leading.type(0))
            letter = builder.select(is_transposed, cgutils.int8_t(ord("T")), cgutils.int8_t(ord("N")))
            size = builder.select(is_transposed, builder.neg(leading), leading)
            return pointer(letter), builder.inttoptr(address, cgutils.voidptr_t), pointer(size)

        (_, *c), (flip_a, *a), (flip_b, *b) = map(matrix, arguments[1:4])
        rows, inner, columns = map(pointer, cgutils.unpack_tuple(builder, arguments[4]))
        one, zero = pointer(ir.FloatType()(1.0)), pointer(ir.FloatType()(0.0))
        function = builder.inttoptr(arguments[0], ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * 13).as_pointer())
        # BLAS is column-major, so it computes the transposed product, with the factors swapped.
        builder.call(function, [flip_b, flip_a, columns, rows, inner, one, *b, *a, zero, *c])
        return context.get_dummy_value()

    return numba.void(sgemm, out, left, right, shape), generate


_sgemm: Any = intrinsic(_call_sgemm)


@step_kernel
def matmul(
    sgemm: int, out: Matrix, left: Matrix, right: Matrix, rows: int, inner: int, columns: int, limit: int
) -> None:
    """Works in pieces that stay within `limit`, where that pays."""
    piece_rows, piece_columns = limit // (inner * _STRIP), _STRIP
    if rows * inner * columns <= limit or (piece_rows < rows and piece_rows < _FEWEST_ROWS):
        piece_rows, piece_columns = rows, columns
    column = 0
    while column < columns:
        row, width = 0, piece_columns if column + piece_columns < columns else columns - column
        while row < rows:
            height = piece_rows if row + piece_rows < rows else rows - row
            piece = (out[0] + row * out[1] + column * out[2], out[3])
            factors = (left[0] + row * left[1], left[3]), (right[0] + column * right[2], right[3])
            _sgemm(sgemm, piece, factors[0], factors[1], (height, inner, width))
            row += height
        column += width
