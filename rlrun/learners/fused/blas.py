"""SciPy's sgemm, callable from kernels on parts of flat buffers."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic
from threadpoolctl import threadpool_info

from rlrun.compiled import kernel, pasted, span
from rlrun.records import Array

Matrix = tuple[Array, int, bool]
"""A flat array from the first element on, the floats between rows, and whether to transpose what is stored."""

_STRIP, _FEWEST_ROWS = 48, 32  # the sizes of piece that measured fastest

# Called by name: a kernel that held the address itself could not be cached.
_SYMBOL = "rlrun_sgemm"
binding.add_symbol(_SYMBOL, get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))


def _call_sgemm(context: Any, out: Any, left: Any, right: Any, shape: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def pointer(value: Any) -> Any:
            return builder.bitcast(cgutils.alloca_once_value(builder, value), cgutils.voidptr_t)

        def matrix(position: int) -> tuple[Any, Any, Any]:
            array, stride, transposed = cgutils.unpack_tuple(builder, arguments[position])
            data = context.make_array(signature.args[position][0])(context, builder, array).data
            letter = builder.select(transposed, cgutils.int8_t(ord("T")), cgutils.int8_t(ord("N")))
            return pointer(letter), builder.bitcast(data, cgutils.voidptr_t), count(stride)

        def count(value: Any) -> Any:
            return pointer(builder.trunc(value, cgutils.int32_t))

        (_, *c), (flip_a, *a), (flip_b, *b) = matrix(0), matrix(1), matrix(2)
        rows, inner, columns = map(count, cgutils.unpack_tuple(builder, arguments[3]))
        one, zero = pointer(ir.FloatType()(1.0)), pointer(ir.FloatType()(0.0))
        sgemm = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * 13), _SYMBOL
        )
        # BLAS is column-major, so it computes the transposed product, with the factors swapped.
        builder.call(sgemm, [flip_b, flip_a, columns, rows, inner, one, *b, *a, zero, *c])
        return context.get_dummy_value()

    return types.void(out, left, right, shape), generate


_sgemm: Any = intrinsic(_call_sgemm)


def small_product_limit() -> int:
    """Up to how many multiplications BLAS works on matrices in place, which is up to a third faster; 0 if never.

    OpenBLAS does that on AVX-512 and on one thread. Past the limit it first copies them into panels.
    """
    libraries = [library for library in threadpool_info() if library["user_api"] == "blas"]
    in_place = all(
        library.get("architecture") in ("SkylakeX", "Cooperlake", "SapphireRapids") and library["num_threads"] == 1
        for library in libraries
    )
    return 100**3 if libraries and in_place else 0


@pasted
def _from(matrix: Matrix, row: int, column: int) -> Matrix:
    flat, stride, transposed = matrix
    return span(flat, column * stride + row if transposed else row * stride + column, 0), stride, transposed


@kernel
def matmul(out: Matrix, left: Matrix, right: Matrix, shape: tuple[int, int, int], limit: int) -> None:
    """`out = left @ right` for `shape` (rows, inner, columns), in pieces that stay within `limit` where that pays."""
    rows, inner, columns = shape
    piece_rows, piece_columns = limit // (inner * _STRIP), _STRIP
    if rows * inner * columns <= limit or piece_rows < min(rows, _FEWEST_ROWS):
        piece_rows, piece_columns = rows, columns
    for column in range(0, columns, piece_columns):
        for row in range(0, rows, piece_rows):
            piece = (min(piece_rows, rows - row), inner, min(piece_columns, columns - column))
            _sgemm(_from(out, row, column), _from(left, row, 0), _from(right, 0, column), piece)
