"""The interface that each convention for turn-based games is adapted to."""

import random
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from rlrun.envs.adapter import Adapter
from rlrun.envs.conventions import ConventionError

_MOST_DEALS = 100


class Turn(NamedTuple):
    """Who is to move, and what that player sees, in the game's own form."""

    player: int
    obs: Any
    mask: Any  # It is None where every action is legal.


class Move(NamedTuple):
    """The outcome of one move, and of any chance that followed it. The sequences are `[players]`."""

    next: Turn | None  # After an end, this is the turn that a truncation cut off, if there is one.
    rewards: Sequence[float]
    terminal: Sequence[bool]  # These players terminated in this move.
    ended: bool
    infos: Sequence[Any] = ()


class Game(Adapter):
    """Adapts one copy of a game, so that `GameVectorEnv` can step any convention. A player's number is its seat."""

    suits_negamax: bool | None = None
    """Whether it is a zero-sum game with nothing hidden, or None where that is not known."""
    hides_nothing = False
    """Whether every player is known to see the whole game, so that no move needs mixing."""

    def reset(self, seed: int) -> Turn:
        """Begin a game, whose chance follows from the seed. One that is over before any move is dealt again."""
        seeds = random.Random(seed)
        for _ in range(_MOST_DEALS):
            if turn := self.deal(seed):
                return turn
            seed = seeds.getrandbits(31)
        raise ConventionError("reset()", f"every player terminated, in {_MOST_DEALS} deals", "a first move")

    @abstractmethod
    def deal(self, seed: int) -> Turn | None:
        """Begin a game from the seed, and return its first turn if it has one."""

    @abstractmethod
    def step(self, action: Any) -> Move:
        """Make the move of the player who has the turn. `action` is in the game's own form."""

    @abstractmethod
    def observe(self, player: int) -> Any:
        """Return what this player sees now, whoever has the turn."""

    def picture(self, player: int) -> str | None:
        """Return the position as text for this player, if the game can draw it."""
        return str(self.render()) if self.render_mode == "ansi" else None

    def name_of(self, action: Any) -> str | None:
        """Return the game's own name for a legal action, if it has one."""
        return None
