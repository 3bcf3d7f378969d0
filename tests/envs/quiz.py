"""A quiz, with its legal actions or its numbers given in the ways that people give them."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.support import small_config


def quiz(name, *wrappers, kwargs=None, **overrides):
    def named(one):
        return one if ":" in one else f"tests.envs.quiz:{one}"

    env = {"factory": named(name), "kwargs": kwargs or {}, "wrappers": list(map(named, wrappers))}
    learning = {"algorithm__gamma": 0, "algorithm__lr": 0.02, "algorithm__train_freq": 1, "algorithm__epsilon": 0.5}
    return small_config(env, **learning | {"train__steps": 400} | overrides)


class Quiz(gym.Env):
    """Ten questions, each with one right answer of four."""

    observation_space = spaces.Box(0, 1, (4,), np.float32)
    action_space = spaces.Discrete(4)

    def show(self):
        return np.eye(4, dtype=np.float32)[self.answer]

    def info(self):
        return {}

    def pay(self, action):
        return float(action == self.answer)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.asked, self.answer = 0, int(self.np_random.integers(4))
        return self.show(), self.info()

    def step(self, action):
        reward = self.pay(action)
        self.asked, self.answer = self.asked + 1, int(self.np_random.integers(4))
        return self.show(), reward, self.asked == 10, False, self.info()


class Guarded(Quiz):
    """One answer is illegal and pays 5. The mask is under `key` in `place`, which is obs, info or method."""

    def __init__(self, place="obs", key="action_mask", as_ids=False):
        self.place, self.key, self.as_ids = place, key, as_ids
        if place == "obs":
            self.observation_space = spaces.Dict({"obs": Quiz.observation_space, key: spaces.MultiBinary(4)})
        if place == "method":
            setattr(self, key, self.allowed)

    def allowed(self):
        mask = (np.arange(4) != (self.answer + 1) % 4).astype(np.int8)
        return np.flatnonzero(mask).tolist() if self.as_ids else mask

    def show(self):
        return {"obs": super().show(), self.key: self.allowed()} if self.place == "obs" else super().show()

    def info(self):
        return {self.key: self.allowed()} if self.place == "info" else {}

    def pay(self, action):
        return 5.0 if action == (self.answer + 1) % 4 else super().pay(action)


def flattened():
    return gym.wrappers.FlattenObservation(Guarded())


def stacked(env):
    return gym.wrappers.FrameStackObservation(env, 2)


class PopsTheMask(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Quiz.observation_space

    def observation(self, obs):
        del obs["action_mask"]
        return obs["obs"]


class DropsInfo(gym.Wrapper):
    def reset(self, **kwargs):
        return self.env.reset(**kwargs)[0], {}

    def step(self, action):
        return *self.env.step(action)[:4], {}


class Reversed(gym.ActionWrapper):
    def action(self, action):
        return 3 - action


class GivesReversedMask(gym.Wrapper):
    def action_masks(self):
        return self.unwrapped.allowed()[::-1]


class TwoButtons(Quiz):
    action_space = spaces.Tuple((spaces.Discrete(2), spaces.Discrete(2, start=1)))

    def pay(self, action):
        assert type(action) is tuple
        return super().pay(2 * action[0] + action[1] - 1)


class TwoLamps(TwoButtons):
    observation_space = spaces.Tuple((spaces.Discrete(2), spaces.Discrete(2)))

    def show(self):
        return divmod(self.answer, 2)


class Vast(Quiz):
    def __init__(self, space, kind):
        kinds = {"one": spaces.Discrete(10**9), "two": spaces.MultiDiscrete([2, 10**9])}
        setattr(self, space, kinds.get(kind) or spaces.MultiBinary(10**9))


class CardAndPurse(Quiz):
    observation_space = spaces.Dict(card=spaces.Discrete(4), purse=spaces.Box(0, 1, (2,)))

    def show(self):
        return {"card": self.answer, "purse": np.zeros(2, np.float32)}


class ChannelsLast(Quiz):
    observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def show(self):
        picture = np.zeros((8, 8, 3), np.uint8)
        picture[2 * self.answer : 2 * self.answer + 2] = 255
        return picture


class Moments:
    def __init__(self):
        self.count = self.mean = self.squares = 0

    def __call__(self, value):
        self.count += 1
        gap = value - self.mean
        self.mean = self.mean + gap / self.count
        self.squares = self.squares + gap * (value - self.mean)
        return np.float32((value - self.mean) / np.sqrt((1 + self.squares) / self.count))


class OwnNormaliser(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation = Moments()


class ByLargest(gym.Wrapper):
    """Divides rewards by the largest so far."""

    largest = 1e-8

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.largest = max(self.largest, abs(reward))
        return obs, reward / self.largest, *rest


def by_closure(env):
    moments = Moments()
    return gym.wrappers.TransformObservation(env, lambda obs: moments(obs), None)


class NormalisesItself(Quiz):
    def __init__(self):
        self.tidy = Moments()

    def show(self):
        return self.tidy(super().show())


class NormalisesItsRewards(Quiz):
    def __init__(self):
        self.reward_rms = Moments()

    def pay(self, action):
        return self.reward_rms(super().pay(action) + self.asked)


class Changing(Quiz):
    """Adds a number that changes over a copy's life, and is no statistic, to each observation."""

    def __init__(self, kind):
        self.kind, self.readings, self.dice, self.mean_demand = kind, 0, np.random.default_rng(), 3

    def show(self):
        self.readings += 1
        changes = {
            "clock": 60 * self.readings,
            "seasons": np.sin(self.readings / 30),
            "levels": self.readings // 25,
            "ramp": 1 - 0.999**self.readings,
            "unseeded": self.dice.random(),
        }
        return super().show() + np.float32(changes[self.kind])


class FadingBonus(gym.RewardWrapper):
    bonus = 1.0

    def reward(self, reward):
        self.bonus *= 0.99
        return reward + self.bonus


class Promotes(gym.RewardWrapper):
    """Pays more once enough has been earned."""

    earned = 0

    def reward(self, reward):
        self.earned += reward > 0.5
        return reward * (1 + self.earned // 20)


class Noisy(gym.ObservationWrapper):
    def observation(self, obs):
        return obs + np.float32(np.random.default_rng().normal(0, 0.1, 4))


class ScalesLater(gym.ObservationWrapper):
    """Is harmless until the file `statistics` exists."""

    def __init__(self, env):
        super().__init__(env)
        self.observation = Moments() if Path("statistics").exists() else np.copy
