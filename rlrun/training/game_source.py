"""Marks the source of a game."""

from typing import Any

from rlrun.training.sources.env import EnvSource


class GameSource(EnvSource):
    past_network: Any
