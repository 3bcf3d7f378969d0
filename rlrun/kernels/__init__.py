"""Compiles, caches and chains Numba kernels."""
