"""The map of a grid world whose observation is the number of a cell."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv
from gymnasium.envs.toy_text.frozen_lake import MAPS

from rlrun.envs.making.make import Env, layers
from rlrun.records import Array

_CLIFF_ARROWS = "↑→↓←"


@dataclass(frozen=True)
class Grid:
    cells: Array  # [rows, columns]: S start, F free, H hole or cliff, G goal
    arrows: str  # one for each action

    @property
    def is_stock(self) -> bool:
        """Whether this is the cliff or one of the two lakes that Gymnasium ships, and so not drawn at random."""
        return self.arrows == _CLIFF_ARROWS or ["".join(row) for row in self.cells] in MAPS.values()


def grid_of(env: Env) -> Grid | None:
    world = env.unwrapped
    if isinstance(world, FrozenLakeEnv):
        grid = Grid(np.asarray(world.desc).astype(str), "←↓→↑")
    elif isinstance(world, CliffWalkingEnv):
        grid = Grid(np.where(world._cliff, "H", "F"), _CLIFF_ARROWS)
        grid.cells.flat[world.start_state_index] = "S"
        grid.cells[-1, -1] = "G"
    else:
        return None
    is_transformed = any(isinstance(layer, gym.ObservationWrapper) for layer in layers(env))
    keeps_spaces = (env.observation_space, env.action_space) == (world.observation_space, world.action_space)
    return grid if keeps_spaces and not is_transformed else None
