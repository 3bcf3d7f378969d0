"""The CPU fast path for MLPs: whole updates in Numba over BLAS."""
