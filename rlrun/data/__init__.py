"""Logged episodes: read, check, write."""
