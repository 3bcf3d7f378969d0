"""Environments, stepped as lanes that fill a `Steps` record."""
