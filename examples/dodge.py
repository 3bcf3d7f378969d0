"""A set whose size changes from step to step."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Dodge(gym.Env):
    """Up to `most` rocks are about to fall on seven lanes, and one lane is always free. The best return is 10."""

    observation_space = spaces.Sequence(spaces.Box(0, 6, (2,), np.float32), stack=True)
    action_space = spaces.Discrete(7)

    def __init__(self, most=12):
        self.most = most

    def deal(self):
        count, free = self.np_random.integers(self.most + 1), self.np_random.integers(7)
        self.lanes = (free + self.np_random.integers(1, 7, count)) % 7
        return np.float32([self.lanes, self.np_random.uniform(0, 6, count)]).T

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waves = 0
        return self.deal(), {}

    def step(self, action):
        reward, self.waves = float(action not in self.lanes), self.waves + 1
        return self.deal(), reward, self.waves == 10, False, {}
