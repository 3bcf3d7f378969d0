"""The HTML report that compares runs and sweeps."""
