"""A set whose rows the actions pick."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Knapsack(gym.Env):
    """An action packs a row of `items`, which holds the weight and value of each item that still fits.

    `best` is the optimum of the present deal. Taking the most valuable item earns 0.88 of it, and the best ratio 0.99.
    """

    def __init__(self, size=20):
        item, room = spaces.Box(1, 20, (2,), np.float32), spaces.Box(0, np.inf, (1,), np.float32)
        self.observation_space = spaces.Dict(items=spaces.Sequence(item, stack=True), room=room)
        self.action_space = spaces.Discrete(size)

    def show(self):
        return {"items": self.items.astype(np.float32), "room": np.float32([self.room])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.items, self.room = self.np_random.integers(1, 21, (self.action_space.n, 2)), 3 * self.action_space.n
        most = np.zeros(self.room + 1)
        for weight, value in self.items:
            most[weight:] = np.maximum(most[weight:], most[:-weight] + value)
        self.best, self.packed = most[-1], 0
        return self.show(), {}

    def step(self, action):
        weight, value = self.items[action]
        self.room, self.packed = self.room - weight, self.packed + value
        rest = np.delete(self.items, action, axis=0)
        self.items = rest[rest[:, 0] <= self.room]
        return self.show(), float(value), not len(self.items), False, {"share": self.packed / self.best}
