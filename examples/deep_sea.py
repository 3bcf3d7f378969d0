"""A task that random play cannot solve."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class DeepSea(gym.Env[int, int]):
    """After Osband et al. (2019). Only `size` moves to the right in a row pay, and each costs a little.

    Which action goes right differs from cell to cell. The best return is 0.99, and random play finds it once in
    2**size episodes.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, size: int = 20) -> None:
        self.size = size
        self.right = np.random.default_rng(7).integers(2, size=(size, size))
        self.observation_space = spaces.Discrete(size * size + 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.row = self.column = 0
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        size = self.size
        goes_right = action == self.right[self.row, self.column]
        reward = goes_right * ((self.column == size - 1) - 0.01 / size)
        self.row += 1
        self.column = min(self.column + 1, size - 1) if goes_right else max(self.column - 1, 0)
        return min(self.row * size + self.column, size * size), float(reward), self.row == size, False, {}
