"""Sweeps: a grid of settings is trained over several seeds, and its points are ranked."""
