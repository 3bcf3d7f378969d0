"""Reads, checks and writes logged episodes."""
