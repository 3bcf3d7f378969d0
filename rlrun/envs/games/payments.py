"""What each player of an AEC game is paid. `last()` decides the amount, and `rewards` the move that paid it."""

import math
from collections.abc import Mapping
from typing import Any

from rlrun.envs.conventions import reward_of


class Payments:
    """The rewards of one game. Each list is `[players]`.

    Two common departures from PettingZoo's API make `last()` wrong, and then `rewards` alone counts:
    `_cumulative_rewards` is missing or stays 0, or it is never cleared and so holds the game's total.
    """

    def __init__(self, names: list[Any]) -> None:
        self._names = names
        self._due, self._since_turn, self._total = ([0.0] * len(names) for _ in range(3))
        self._accumulates = False

    def add(self, rewards: Mapping[Any, Any]) -> None:
        """Adds the `rewards` of one move."""
        for player, name in enumerate(self._names):
            if reward := reward_of(name, rewards.get(name, 0.0)):
                self._due[player] += reward
                self._since_turn[player] += reward
                self._total[player] += reward

    def settle(self, player: int, cumulative: Mapping[Any, Any], from_last: Any = None) -> None:
        """Pays what `rewards` has missed since the player's turn. `from_last` is the reward of a custom `last()`."""
        name = self._names[player]
        counted = self._since_turn[player]
        self._since_turn[player] = 0.0
        self._accumulates = self._accumulates or any(cumulative.values())
        kept = reward_of(name, cumulative.get(name, 0.0))
        shown = kept if from_last is None else reward_of(name, from_last)
        if shown == counted or _is_close(shown, counted):
            return
        is_departure = not self._accumulates or name not in cumulative or _is_close(kept, self._total[player])
        if not (is_departure and _is_close(shown, kept)):
            self._due[player] += shown - counted

    def take(self) -> list[float]:
        """Gives what has been paid since the last call."""
        due = self._due
        self._due = [0.0] * len(self._names)
        return due


def _is_close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-5, abs_tol=1e-9)
