"""How an opponent is named: in `eval.opponent`, in `env.played_by` and for `rlrun match`."""

import re
from typing import Literal

FORMS = "random, game, mcts:N with N simulations a move, a run, a weights file, or module:function"
OPPONENT_FORMS = f"auto, self, {FORMS}"
SIDE_FORMS = "random, a run, a weights file, or module:function"
NO_SEARCH = "cannot search a live game; give `random`, `game`, a run or a function"


def can_play_a_side(name: str) -> bool:
    return kind_of(name) in ("random", "function", "weights")


def kind_of(name: str) -> Literal["auto", "self", "random", "game", "mcts", "function", "weights"] | None:
    """Gives None for a name that can be none of these. `auto` and `self` apply to `eval.opponent` alone."""
    if name in ("auto", "self"):
        return "auto" if name == "auto" else "self"
    if name == "game":
        return "game"
    if name.partition(":")[0] == "mcts":
        return "mcts" if re.fullmatch(r"mcts:[1-9]\d{0,7}", name) else None
    if re.fullmatch(r"[\w.]+:[\w.]+(@[0-9a-f]{8})?", name):
        return "function"
    return "random" if name == "random" else "weights" if name else None
