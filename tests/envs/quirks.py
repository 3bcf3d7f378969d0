"""More variants of the game in tests/habits.py, each with one trait. The best return is 10."""

import os
import random
import sys
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.habits import Lamps, MaskMethod, OneAtATime


class Logged(Lamps):
    """Appends to life.log when it is built or closed, with its process, and whether the run had ended."""

    def __init__(self, close_fails=False):
        self.close_fails = close_fails
        self.log("built")

    def close(self):
        self.log("closed" if Path("run/summary.json").exists() else "early")
        assert not self.close_fails, "no way out"

    def log(self, event):
        with Path("life.log").open("a") as file:
            print(event, os.getpid(), file=file)


class OncePerProcess(Lamps):
    metadata: ClassVar = {"render_modes": ["ansi"]}
    is_built = False

    def __init__(self, render_mode=None):
        if OncePerProcess.is_built:
            sys.exit("the engine is running already")
        OncePerProcess.is_built, self.render_mode = True, render_mode

    def render(self):
        return f"{self.render_mode} lamp {self.lamp}"


class OneSimulator(Lamps):
    """All copies show and change one state."""

    state: ClassVar = {}

    def __init__(self, seeded=True):
        self.__dict__ = self.state
        self.seeded = seeded

    def light(self):
        return super().light() if self.seeded else os.urandom(1)[0] % 2


class Unseeded(Lamps):
    def light(self):
        return os.urandom(1)[0] % 2


class UnseededAndAlone(Unseeded, OneAtATime):
    pass


class NoisyPay(Lamps):
    def pay(self, action):
        return super().pay(action) + np.random.default_rng().random()


class GetsHarder(Lamps):
    episodes = 0

    def pay(self, action):
        self.episodes += self.turn == 9
        return super().pay(action) * (1 + self.episodes // 20)


class WiredByEntropy(Lamps):
    def __init__(self):
        self.bonus = np.random.default_rng().random()

    def pay(self, action):
        return super().pay(action) + self.bonus


class Draws(Lamps):
    """Draws from one global generator in `step` alone, and only from its `after`th episode on."""

    def __init__(self, source, after=0):
        self.source, self.after, self.episodes = source, after, 0

    def pay(self, action):
        self.episodes += self.turn == 9
        if self.episodes < self.after:
            return super().pay(action)
        if self.source == "torch":
            return super().pay(action) + sys.modules["torch"].rand(1).item()
        return super().pay(action) + (random.gauss() if self.source == "random" else np.random.normal())


class DrawsRarely(Lamps):
    def pay(self, action):
        return super().pay(action) + (random.random() if self.np_random.random() < 0.01 else 0)


class Shaped(Lamps):
    """Declares one shape and returns another."""

    def __init__(self, declared, given, in_dict=False):
        box, self.given, self.in_dict = spaces.Box(0, 1, declared), given, in_dict
        self.observation_space = spaces.Dict(lamp=box) if in_dict else box

    def see(self):
        value = np.full(self.given, self.lamp).tolist()
        return {"lamp": value} if self.in_dict else value


class Arrays(Lamps):
    """Returns an array of one element wherever a number would do, and takes no `options`."""

    observation_space, metadata = spaces.Discrete(2), {"render_modes": None}

    def __init__(self, success=(True,)):
        self.success = success

    def reset(self, seed=None):
        return super().reset(seed=seed)

    def see(self):
        return np.array([self.lamp])

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        assert isinstance(action, int) and action.astype(float) == action
        return obs, np.array([reward]), np.array([terminated]), truncated, {"is_success": np.array(self.success)}


class Pixels(Lamps):
    observation_space = spaces.Box(0, 255, (4, 4, 1), np.uint8)

    def __init__(self, value):
        self.value = value

    def see(self):
        return np.full((4, 4, 1), float(self.value))


class TwoByTwo(Lamps):
    """The mask [1, 1, 0, 1] allows only 1 in the second dimension, or read by combinations forbids (1, 0)."""

    action_space = spaces.MultiDiscrete([2, 2])

    def info(self):
        return {"action_mask": np.array([1, 1, 0, 1])}

    def pay(self, action):
        return super().pay(action[0])


class WanderingOff(Lamps):
    """Moves to a folder, by a relative path, and needs to stay there."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}

    def __init__(self, at_step=0):
        self.left = at_step
        if not at_step:
            os.chdir("assets")

    def pay(self, action):
        self.left -= 1
        if self.left == 0:
            os.chdir("assets")
        assert self.left > 0 or Path("sprite").exists()
        return super().pay(action)

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Exits(Lamps):
    def __init__(self, where):
        self.where = where
        self.leave("constructor")

    def leave(self, now):
        if now == self.where:
            sys.exit(0)

    def light(self):
        self.leave("step" if getattr(self, "lamp", None) is not None and self.turn % 10 else "reset")
        return super().light()


class Blind(Lamps):
    def see(self):
        return super().see() * (np.nan if self.turn == 4 else 1)


class Huge(Lamps):
    def see(self):
        return 1000 * super().see()


def wrapped_mask_method():
    return gym.wrappers.RecordEpisodeStatistics(MaskMethod())


def old_gym(takes_seed):
    import gym as old

    class Old(old.Env):
        observation_space, action_space = old.spaces.Discrete(2), old.spaces.Discrete(2)

        def reset(self):
            self.turn, self.lamp = 0, np.random.randint(2)
            return self.lamp

        def step(self, action):
            reward, self.turn, self.lamp = float(action == self.lamp), self.turn + 1, np.random.randint(2)
            return self.lamp, reward, self.turn == 10, {}

    class Newer(Old):
        def reset(self, seed=None, options=None):
            return super().reset(), {}

        def step(self, action):
            return *super().step(action)[:3], False, {}

    return Newer() if takes_seed else Old()


def score_as_dict(policy):
    return {"mean": 1.0}


def noisy_reward(obs, action, reward, next_obs, terminated):
    return reward + random.random()
