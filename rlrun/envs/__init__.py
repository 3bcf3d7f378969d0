"""Environments, stepped as lanes that fill a `Rollout` record."""
