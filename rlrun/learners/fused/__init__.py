"""The CPU fast path: an update is a program of small Numba kernels and BLAS products, which one call runs."""
