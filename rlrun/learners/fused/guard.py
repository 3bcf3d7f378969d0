"""Checks that this installation's Numba and BLAS can run the fused learner."""

import sys

import numpy as np

from rlrun.kernels.program import variable
from rlrun.learners.fused.passes import clear
from rlrun.learners.fused.products import ProductProgram


def installation_fault() -> str | None:
    """Runs a small program whose answer is known, and says what went wrong, if anything did.

    Any exception counts as a fault, since programs use private parts of Numba.
    """
    if sys.byteorder != "little" or sys.maxsize < 2**32:
        return "its calls need a 64-bit, little-endian machine"
    left = np.arange(18, dtype=np.float32).reshape(2, 9)
    right = np.arange(72, dtype=np.float32).reshape(8, 9).T
    product = np.zeros((2, 8), np.float32)
    ones = np.ones(8, np.float32)
    try:
        program = ProductProgram()
        program.add(clear, ones, variable(3), 2)
        program.matmul(product, left, right)
        program.runner()(1)
    except Exception as error:
        return f"it cannot call its kernels with this Numba and SciPy ({type(error).__name__}: {error})"
    if ones.tolist() != [0] * 6 + [1] * 2:
        return "this Numba passes arguments in a way that it does not know"
    is_right = np.array_equal(product, left @ right)
    return None if is_right else "a matrix product came out wrong, so SciPy's BLAS may have another interface"
