"""Plays an environment before training, to learn what its spaces do not say."""
