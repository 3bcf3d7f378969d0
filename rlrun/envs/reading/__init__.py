"""Reads masks, maps and transition tables from an environment and its wrappers."""
