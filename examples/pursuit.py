"""A game for a team of any size, in PettingZoo's parallel API.

Pursuers and evaders move on a grid whose edges wrap around. An evader is caught once two pursuers stand on or beside
its cell. The catchers share a reward of 1, and the evader comes back elsewhere, so a better team always earns more.
"""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from numba import njit
from pettingzoo import ParallelEnv

MOVES = np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])
SIGHT = 3  # cells in each direction
VIEW = 2 * SIGHT + 1
CATCHERS = 2


class Pursuit(ParallelEnv):
    """A pursuer sees how many evaders, and how many other pursuers, are in each cell around it.

    With `as_set`, it sees the other pursuers as a set instead, with a row for the offset of each one in sight.
    """

    metadata: ClassVar = {"render_modes": ["ansi"], "render_fps": 5}

    def __init__(self, pursuers: int = 8, evaders: int = 12, size: int = 16, turns: int = 50, as_set: bool = False):
        self.possible_agents = [f"pursuer_{number}" for number in range(pursuers)]
        self.evader_count = evaders
        self.size = size
        self.turns = turns
        self.as_set = as_set
        self.moves = spaces.Discrete(len(MOVES))
        self.sight: spaces.Space = spaces.Box(0, np.inf, (2 * VIEW * VIEW,))
        if as_set:
            others = spaces.Sequence(spaces.Box(-SIGHT, SIGHT, (2,)), stack=True)
            self.sight = spaces.Dict(evaders=spaces.Box(0, np.inf, (VIEW * VIEW,)), others=others)

    def observation_space(self, agent: str) -> spaces.Space:
        return self.sight

    def action_space(self, agent: str) -> spaces.Space:
        return self.moves

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple:
        self.random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.pursuers = self.random.integers(self.size, size=(len(self.agents), 2))
        self.evaders = self.random.integers(self.size, size=(self.evader_count, 2))
        self.turn = 0
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, int]) -> tuple:
        names = self.possible_agents
        chosen = np.array([actions[name] for name in names], np.int64)
        rewards = play(self.pursuers, self.evaders, chosen, self.random.random((self.evader_count, 3)), self.size)
        self.turn += 1
        is_over = self.turn == self.turns
        self.agents = [] if is_over else self.agents
        paid = dict(zip(names, rewards.tolist(), strict=True))
        infos = {name: {} for name in names}
        return self.observe(), paid, dict.fromkeys(names, False), dict.fromkeys(names, is_over), infos

    def observe(self) -> dict:
        views, offsets, counts = look(self.pursuers, self.evaders, self.size)
        if not self.as_set:
            return dict(zip(self.possible_agents, views.reshape(len(views), -1), strict=True))
        each = zip(self.possible_agents, views[:, 0].reshape(len(views), -1), offsets, counts, strict=True)
        return {name: {"evaders": view, "others": rows[:count]} for name, view, rows, count in each}

    def render(self) -> str:
        cells = np.full((self.size, self.size), ".")
        cells[*self.evaders.T] = "o"
        cells[*self.pursuers.T] = "P"
        return "\n".join(map(" ".join, cells))


@njit
def offset(source, target, size):
    """Gives the shortest way from one cell to another, as rows and columns."""
    half = size // 2
    return (target[0] - source[0] + half) % size - half, (target[1] - source[1] + half) % size - half


@njit
def move(cell, action, size):
    for axis in range(2):
        cell[axis] = (cell[axis] + MOVES[action, axis]) % size


@njit
def play(pursuers, evaders, actions, dice, size):
    """Moves everyone and gives the pursuers' rewards. `dice` has three random numbers for each evader."""
    rewards = np.zeros(len(pursuers))
    is_near = np.zeros(len(pursuers))
    for own in range(len(pursuers)):
        move(pursuers[own], actions[own], size)
    for index in range(len(evaders)):
        evader = evaders[index]
        for own in range(len(pursuers)):
            row, column = offset(pursuers[own], evader, size)
            is_near[own] = abs(row) + abs(column) <= 1
        catchers = is_near.sum()
        if catchers < CATCHERS:
            move(evader, int(dice[index, 0] * len(MOVES)), size)
            continue
        for own in range(len(pursuers)):
            rewards[own] += is_near[own] / catchers
        for axis in range(2):
            evader[axis] = int(dice[index, 1 + axis] * size)
    return rewards


@njit
def look(pursuers, evaders, size):
    """Gives each pursuer's view, the offsets of the other pursuers in it, and their number."""
    views = np.zeros((len(pursuers), 2, VIEW, VIEW), np.float32)
    offsets = np.zeros((len(pursuers), len(pursuers), 2), np.float32)
    counts = np.zeros(len(pursuers), np.int64)
    for own in range(len(pursuers)):
        for evader in evaders:
            row, column = offset(pursuers[own], evader, size)
            if max(abs(row), abs(column)) <= SIGHT:
                views[own, 0, row + SIGHT, column + SIGHT] += 1
        for other in range(len(pursuers)):
            row, column = offset(pursuers[own], pursuers[other], size)
            if other != own and max(abs(row), abs(column)) <= SIGHT:
                views[own, 1, row + SIGHT, column + SIGHT] += 1
                offsets[own, counts[own], 0] = row
                offsets[own, counts[own], 1] = column
                counts[own] += 1
    return views, offsets, counts
