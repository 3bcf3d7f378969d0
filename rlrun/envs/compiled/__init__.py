"""Environments that are written as a few functions, which Numba compiles."""
