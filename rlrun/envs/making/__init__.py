"""Builds copies of an environment from its config."""
