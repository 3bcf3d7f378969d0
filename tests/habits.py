"""Environments written as people really write them.

All are one game: press the button under the lit lamp, ten times. The best return is 10.
Try one with `env: {factory: "tests.habits:QuitsPygame"}` and `algorithm: {gamma: 0, n_step: 1}`.
"""

import os
import random
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Lamps(gym.Env):
    observation_space = spaces.Box(0, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def light(self):
        return int(self.np_random.integers(2))

    def see(self):
        return np.float32([self.lamp == 0, self.lamp == 1])

    def pay(self, action):
        return float(action == self.lamp)

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn, self.lamp = 0, self.light()
        return self.see(), self.info()

    def step(self, action):
        reward = self.pay(action)
        self.turn, self.lamp = self.turn + 1, self.light()
        return self.see(), reward, self.turn == 10, False, self.info()


class QuitsPygame(Lamps):
    def __init__(self):
        os.environ["SDL_VIDEODRIVER"] = "dummy"
        import pygame

        pygame.init()
        self.font, self.close = pygame.font.Font(None, 12), pygame.quit

    def pay(self, action):
        self.font.render(str(self.turn), True, "white")
        return super().pay(action)


class ExitsOnClose(Lamps):
    def close(self):
        sys.exit()


class OneAtATime(Lamps):
    def __init__(self):
        Path("simulator.lock").touch(exist_ok=False)

    def close(self):
        Path("simulator.lock").unlink()


class WiredWhenBuilt(Lamps):
    observation_space = action_space = spaces.Discrete(8)

    def __init__(self):
        self.wiring = np.random.permutation(8)

    def light(self):
        return int(self.np_random.integers(8))

    def see(self):
        return self.lamp

    def pay(self, action):
        return float(action == self.wiring[self.lamp])


class GlobalDice(Lamps):
    def light(self):
        return (random.getrandbits(1) + np.random.randint(2)) % 2


class MaskMethod(Lamps):
    action_space = spaces.Discrete(4)

    def action_masks(self):
        return np.array([True, True, self.lamp == 0, self.lamp == 1])

    def pay(self, action):
        assert self.action_masks()[action], "an illegal action"
        return super().pay(action)


class JoinedMask(Lamps):
    """One mask for each dimension, joined end to end."""

    action_space = spaces.MultiDiscrete([2, 3])

    def info(self):
        return {"action_mask": np.array([1, 1, 1, 0, 1])}

    def pay(self, action):
        assert action[1] != 1, "an illegal action"
        return super().pay(action[0])


class Switches(Lamps):
    action_space = spaces.MultiBinary(2)

    def pay(self, action):
        return float(action[self.lamp] and not action[1 - self.lamp])


class BareNumber(Lamps):
    observation_space = spaces.Box(0, 1, (1,), np.float32)

    def see(self):
        return float(self.lamp)


class NoneAtTheEnd(Lamps):
    def see(self):
        return None if self.turn == 10 else super().see()


class WantsNumpy(Lamps):
    def pay(self, action):
        return super().pay(action.item())


class NoInfo(Lamps):
    def info(self):
        return None


class PixelsAlreadyScaled(Lamps):
    observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)

    def see(self):
        return np.full((8, 8, 1), 0.2 + 0.6 * self.lamp, np.float32)


class Stock(gym.Env):
    """Order 0 to 8 units of each product for 30 days. Ordering up to a level of 10 earns about 197 a product."""

    def __init__(self, products=3):
        self.products = products
        self.observation_space = spaces.Box(0, 100, (2 * products,), np.float32)
        self.action_space = spaces.MultiDiscrete([5] * products)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.held, self.ordered = np.full(self.products, 5), np.zeros(self.products, int)
        self.demand, self.day, self.sold = self.np_random.poisson(4, (30, self.products)), 0, 0
        return np.float32([*self.held, *self.ordered]), {}

    def step(self, action):
        self.held, self.ordered = np.minimum(self.held + self.ordered, 40), 2 * np.asarray(action)
        sold = np.minimum(self.demand[self.day], self.held)
        self.held, self.day, self.sold = self.held - sold, self.day + 1, self.sold + sold.sum()
        profit = float(3 * sold.sum() - self.ordered.sum() - 0.3 * self.held.sum())
        fill_rate = self.sold / self.demand.sum()
        info = {"fill_rate": fill_rate, "is_success": fill_rate >= 0.9} if self.day == 30 else {}
        return np.float32([*self.held, *self.ordered]), profit, False, self.day == 30, info
