"""Observations, actions and the network's input as arrays. These descriptions are saved with the weights."""
