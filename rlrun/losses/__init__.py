"""Targets and losses as pure functions of tensors. `learners/loss.py` puts them together."""
