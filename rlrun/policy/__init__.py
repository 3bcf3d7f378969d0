"""Trained weights in, actions out."""
