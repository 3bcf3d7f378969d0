"""A dot that wanders over a fixed picture, in several spaces."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SCREENS = {
    "grey": spaces.Box(0, 255, (38, 41), np.uint8),
    "colour": spaces.Box(0, 255, (75, 101, 3), np.uint8),
    "planes": spaces.Box(0, 255, (3, 40, 36), np.uint8),
    "floats": spaces.Box(0, 2, (37, 70, 2)),
    "beside a vector": spaces.Dict(screen=spaces.Box(0, 255, (37, 37, 3), np.uint8), dot=spaces.Box(0, 99, (2,))),
}


def screen(space, **kwargs):
    return {"factory": f"{__name__}:Dot", "kwargs": {"space": space, **kwargs}}


class Dot(gym.Env):
    """Action 1 pays if the dot is in the upper half. With `noise`, every pixel changes at every step."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, noise=False):
        self.observation_space, self.noise = SCREENS[space], noise
        self.box = self.observation_space["screen"] if space == "beside a vector" else self.observation_space
        self.is_first = space == "planes"
        self.box.seed(0)
        self.picture = self.box.sample() // 2 if self.box.dtype == np.uint8 else self.box.sample() / 2

    def show(self):
        image = self.picture.copy()
        if self.noise:
            image += (self.np_random.random(image.shape) * self.box.high / 8).astype(image.dtype)
        plane = np.moveaxis(image, 0, -1) if self.is_first else image
        y, x = self.dot = self.np_random.integers(np.subtract(plane.shape[:2], 3))
        plane[y : y + 4, x : x + 4] = self.box.high.max()
        self.is_up = y + 2 < len(plane) / 2
        return image if self.box is self.observation_space else {"screen": image, "dot": self.dot.astype(np.float32)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        reward, self.steps = float(action == self.is_up), self.steps + 1
        return self.show(), reward, False, self.steps == 10, {}
