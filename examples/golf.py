"""Two tasks of one step: a continuous action, and a mixed one."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Aim(gym.Env):
    """A continuous action that needs precision. The reward is minus the miss, which five fixed bins leave at 0.13."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wind = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.wind, {}

    def step(self, action):
        return self.wind, -abs(float(action[0] - self.wind.mean())), True, False, {}


class Golf(Aim):
    """A mixed action: the club is the larger wind's index, and the power is its size. The best return is 1."""

    action_space = spaces.Tuple((spaces.Discrete(2), spaces.Box(0, 1, (1,), np.float32)))

    def step(self, action):
        club, power = action
        sizes = np.abs(self.wind)
        return self.wind, float(club == sizes.argmax()) - abs(float(power[0] - sizes.max())), True, False, {}
