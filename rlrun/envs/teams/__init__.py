"""Environments with several agents: an adapter for each convention, and one vector environment for all."""
