"""SciPy's sgemm, callable from kernels on parts of flat buffers."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

# Called by name: a kernel that held the address itself could not be cached.
_SYMBOL = "rlrun_sgemm"
binding.add_symbol(_SYMBOL, get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))


def _matmul(context: Any, out: Any, left: Any, right: Any, shape: Any) -> Any:
    """`out = left @ right` for `shape` (rows, inner, columns).

    Each matrix is (flat array from its first element, floats between rows, whether to transpose what is stored).
    """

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


matmul: Any = intrinsic(_matmul)
