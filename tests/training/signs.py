"""A small task, with inputs and rewards as they really come."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import rlrun


class Sign(gym.Env):
    """Say whether the first input is above `offset`, twenty times. The best return is 20, and random play gets 10.

    The readings numbered in `glitches_at`, and a share `glitches` of all, are `glitch`.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, glitches=0.0, glitches_at=(), glitch=9999.0, unit=1.0, offset=0.0, prize=1.0, clock=False):
        self.glitches, self.glitches_at, self.glitch = glitches, glitches_at, glitch
        self.unit, self.offset, self.prize, self.clock = unit, offset, prize, clock
        self.readings = 0

    def read(self):
        self.readings += 1
        self.x = self.np_random.uniform(-1, 1)
        is_glitch = self.np_random.random() < self.glitches or self.readings in self.glitches_at
        first = self.glitch if is_glitch else self.x * self.unit + self.offset
        return np.float32([first, 60 * self.readings if self.clock else self.np_random.normal()])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.asked = 0
        return self.read(), {}

    def step(self, action):
        reward = self.prize * float(action == (self.x > 0))
        self.asked += 1
        return self.read(), reward, self.asked == 20, False, {}


class Cliff(Sign):
    """From the reading numbered `after`, a third action ends the episode with `penalty`, by this `chance`."""

    action_space = spaces.Discrete(3)

    def __init__(self, penalty=-1000.0, after=0, chance=1.0, **settings):
        super().__init__(**settings)
        self.penalty, self.after, self.chance = penalty, after, chance

    def step(self, action):
        if action == 2 and self.readings > self.after and self.np_random.random() < self.chance:
            return self.read(), self.penalty, True, False, {}
        return super().step(action)


class Lottery(Sign):
    """Action 0 pays 1. Action 1 pays `rare` once in twenty-five, and else `usual`."""

    def __init__(self, rare=100.0, usual=0.0):
        super().__init__()
        self.rare, self.usual = rare, usual

    def step(self, action):
        drawn = self.rare if self.np_random.random() < 0.04 else self.usual
        return self.read(), drawn if action else 1.0, True, False, {}


def config_of(game, steps, kwargs=None, **sections):
    env = {"factory": f"{game.__module__}:{game.__name__}", "kwargs": kwargs or {}}
    train = {"steps": steps, **sections.pop("train", {})}
    return {"device": "cpu", "env": env, "train": train, "eval": {"episodes": 0}, **sections}


def trained(game, steps, kwargs=None, out="run", **sections):
    """Gives the last weights' policy under the defaults."""
    rlrun.train(config_of(game, steps, kwargs, **sections), out=out)
    return rlrun.load(out, last=True)


def readings(unit=1.0, offset=0.0):
    """400 observations, of which the second half call for action 1."""
    noise = np.random.default_rng(0).normal(size=400)
    return np.float32([np.linspace(-1, 1, 400) * unit + offset, noise]).T.copy()


def score(policy, unit=1.0, offset=0.0, **_):
    return 20 * np.mean(policy.act_batch(readings(unit, offset)) == (np.arange(400) >= 200))
