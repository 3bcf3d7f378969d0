"""Tic-tac-toe in PettingZoo's AEC API, as a model for a game of your own.

Train it with `env: {factory: examples.tictactoe:TicTacToe, api: turn-based}`.
"""

from functools import cache
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiBinary
from pettingzoo import AECEnv

Board = tuple[int, ...]
"""The nine squares as the player to move sees them: 1 for its own mark, -1 for the other's and 0 for none."""

EMPTY: Board = (0,) * 9
LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))


def after(board: Board, square: int) -> Board:
    return tuple(-1 if own == square else -mark for own, mark in enumerate(board))


@cache
def is_lost(board: Board) -> bool:
    return any(all(board[square] == -1 for square in line) for line in LINES)


def observation_of(board: Board) -> dict[str, Any]:
    marks = np.array(board)
    return {"observation": np.concatenate((marks == 1, marks == -1)), "action_mask": marks == 0}


class TicTacToe(AECEnv):  # type: ignore[misc]
    possible_agents = ("x", "o")

    def observation_space(self, agent: str) -> MultiBinary:
        return MultiBinary(18)

    def action_space(self, agent: str) -> Any:
        return Discrete(9)

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.board = EMPTY
        self.agents = list(self.possible_agents)
        self.agent_selection = "x"
        self.rewards = dict.fromkeys(self.agents, 0)
        self.infos: dict[str, Any] = {}
        self.terminations = self.truncations = dict.fromkeys(self.agents, False)

    def observe(self, agent: str) -> dict[str, Any]:
        return observation_of(self.board if agent == self.agent_selection else tuple(-mark for mark in self.board))

    def step(self, action: int) -> None:
        mover = self.agent_selection
        self.board = after(self.board, action)
        self.agent_selection = "o" if mover == "x" else "x"
        if is_lost(self.board):
            self.rewards = {mover: 1, self.agent_selection: -1}
        if is_lost(self.board) or all(self.board):
            self.terminations = dict.fromkeys(self.agents, True)
