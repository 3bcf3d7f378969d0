"""Builds the parts from a config, and runs training and evaluation."""
