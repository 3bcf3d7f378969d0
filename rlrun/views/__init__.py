"""Plots, windows and video, from plain arrays."""
