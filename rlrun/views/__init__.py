"""Turns plain arrays into plots, windows and video."""
