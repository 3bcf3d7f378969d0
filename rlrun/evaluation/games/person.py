"""One `play` command: a person in one seat, and a policy in the others."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.errors import UserError
from rlrun.evaluation.games.board import drawn
from rlrun.evaluation.games.evaluator import GameEvaluator
from rlrun.evaluation.games.players import PolicyPlayer
from rlrun.evaluation.games.table import Played, Player, Position
from rlrun.records import PlayResult

Ask = Callable[[str], str]
Show = Callable[[str], object]
_PROMPT = "Your move (v for the bot's values, q to quit): "
_ENDINGS = {1.0: ("win", "You win."), 0.5: ("draw", "It is a draw."), 0.0: ("loss", "You lose.")}


class _Quit(Exception):
    def __init__(self, played: Played) -> None:
        self.played = played


@dataclass
class Person(Player):
    """Asks for each move. The bot is told of it too, so that its memory is right when the person asks for values."""

    bot: PolicyPlayer
    ask: Ask
    show: Show

    def choose(self, position: Position) -> int:
        turn = position.turn
        moves = np.flatnonzero(position.legal).tolist()
        board = position.envs.game.picture(turn.player) or drawn(turn.obs, _actions(position), position.legal)
        listed = ", ".join(_label(position, move) for move in moves)
        self.show(f"\n{board.rstrip()}\nLegal moves: {listed}")
        # A number comes before a name that is the same text.
        by_text = {_texts(position, move)[kind].casefold(): move for kind in (1, 0) for move in moves}
        while (move := by_text.get(text := self._answer())) is None:
            if text in ("q", "quit"):
                raise _Quit(position.played)
            if text in ("v", "values"):
                self.show(self._values(position, moves))
            else:
                self.show(f"{text!r} is not a legal move here. " * bool(text) + f"Type one of {listed}, and Enter.")
        self.bot.follow(position, move)
        return move

    def _values(self, position: Position, moves: list[int]) -> str:
        """Lists the moves, the best first. A bot that draws its moves says how often it would make each."""
        policy = self.bot.policy
        values = policy.q_values(position.turn.obs, agent=position.turn.player)
        probabilities = policy.sampler.probabilities(values, position.legal[: len(values)])
        lines = []
        for move in sorted(moves, key=lambda one: -values[one]):
            share = "" if policy.sampler.is_greedy else f"{probabilities[move]:6.1%}  "
            value = "" if policy.network.temperature else f"{values[move]:+8.3g}  "  # A mixed bot's are log-odds.
            lines.append(f"  {value}{share}{_label(position, move)}")
        return "\n".join(lines)

    def _answer(self) -> str:
        with suppress(EOFError):
            return " ".join(self.ask(_PROMPT).split()).casefold()
        return "q"


@dataclass
class Announced(Player):
    bot: PolicyPlayer
    show: Show

    def begin(self) -> None:
        self.bot.begin()

    def choose(self, position: Position) -> int:
        move = self.bot.choose(position)
        whose = f" in seat {position.turn.player}" * (len(position.played.returns) > 2)
        self.show(f"The bot{whose} plays {_label(position, move)}.")
        return move


def run_game(evaluator: GameEvaluator, run: str, seat: int, ask: Ask, show: Show, skill: float = 1.0) -> PlayResult:
    members = evaluator.task.spec.members
    bot = PolicyPlayer(evaluator.network, skill=skill)
    if not 0 <= seat < len(members):
        raise UserError(f"--seat must be from 0 to {len(members) - 1}, got {seat}")
    evaluator.open("ansi" if "ansi" in (evaluator.task.render_modes or ()) else None)
    table = evaluator.table()
    last_board = ""

    def keep_board(_: int) -> None:
        """Draws the final position, before the game is reset."""
        nonlocal last_board
        if table.envs.rollout.episode_end.item():
            last_board = table.envs.game.picture(seat) or drawn(table.envs.game.observe(seat), [], None)

    players = [Person(bot, ask, show) if own == seat else Announced(bot, show) for own in range(len(members))]
    try:
        played = table.play(0, players, watch=keep_board)
    except _Quit as stop:
        return PlayResult(run, seat, "quit", stop.played.returns.tolist(), stop.played.moves)
    outcome, sentence = _ENDINGS[played.score_of(seat)]
    show(f"\n{last_board.rstrip()}\n{sentence}")
    return PlayResult(run, seat, outcome, played.returns.tolist(), played.moves)


def _actions(position: Position) -> list[Any]:
    space = position.envs.task.spec.members[position.turn.player].action
    return [space.decode(index) for index in range(space.count)]


def _texts(position: Position, move: int) -> tuple[str, str]:
    """Gives a move as its numbers, and by the game's own name for it."""
    action = position.envs.task.spec.members[position.turn.player].action.decode(move)
    numbers = " ".join(map(str, np.ravel(action)))
    return numbers, position.envs.game.name_of(action) or numbers


def _label(position: Position, move: int) -> str:
    numbers, name = _texts(position, move)
    return numbers if name == numbers else f"{numbers} ({name})"
