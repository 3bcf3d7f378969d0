"""Executors run the jobs of a sweep, in local processes or on a Ray cluster."""
