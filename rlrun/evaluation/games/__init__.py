"""Whole games between any players: evaluations, matches, ratings, and a person against a policy."""
