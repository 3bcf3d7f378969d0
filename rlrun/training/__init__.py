"""Builds an agent from a config, and runs the training loop with its hooks."""
