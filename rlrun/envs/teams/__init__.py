"""Environments with several agents: an adapter for each convention, and the lanes that step any of them."""
