"""Matrix products through SciPy's sgemm."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from rlrun.kernels.compiled import step_kernel
from rlrun.records import Array

Operand = tuple[int, int]
"""A matrix's address, and its leading dimension, which is negative if it is transposed."""


def sgemm_address() -> int:
    return int(get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))


def leading_dimension(view: Array) -> int:
    row_step, column_step = view.strides
    return int(max(row_step // 4, view.shape[1]) if column_step == 4 else -max(column_step // 4, len(view)))


def _call_sgemm(context: Any, sgemm: Any, out: Any, left: Any, right: Any, shape: Any) -> Any:
    """Calls sgemm on three `Operand`s.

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
def matmul(sgemm: int, out: Operand, left: Operand, right: Operand, rows: int, inner: int, columns: int) -> None:
    _sgemm(sgemm, out, left, right, (rows, inner, columns))
