"""Tuning: Optuna proposes settings, weak trials are pruned, and the best few are compared on fresh seeds."""
