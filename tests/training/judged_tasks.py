"""Small tasks on which a run is easily misjudged."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import rlrun


def task(name, **kwargs):
    return {"factory": f"{__name__}:{name}", "kwargs": kwargs}


def config_of(env, steps, **overrides):
    """The defaults, with a small network that values the next reward alone."""
    small = {"network.hidden": [16], "algorithm.learning_starts": 200, "algorithm.lr": 0.01, "algorithm.gamma": 0}
    config = {"device": "cpu", "env": env, "train": {"steps": steps}}
    for key, value in (small | {key.replace("__", "."): value for key, value in overrides.items()}).items():
        section, _, name = key.rpartition(".")
        (config.setdefault(section, {}) if section else config)[name] = value
    return config


class Quiz(gym.Env):
    """Each question has one right answer of four, which a `blind` player cannot see. It counts all copies' steps."""

    observation_space = spaces.Box(0, 1, (4,), np.float32)
    action_space = spaces.Discrete(4)
    steps = 0

    def __init__(self, length=10, noise=0.0, blind=False, level=1):
        self.length, self.noise, self.blind, self.level = length, noise, blind, level

    def set_level(self, level):
        self.level = level

    def promote(self):
        self.level = min(self.level + 1, 2)

    def configure(self, **settings):
        vars(self).update(settings)

    def ask(self):
        self.answer = int(self.np_random.integers(4))
        return np.eye(4, dtype=np.float32)[self.answer] * (not self.blind)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.asked = 0
        return self.ask(), {}

    def step(self, action):
        Quiz.steps += 1
        self.asked += 1
        reward = self.level * (action == self.answer) + self.noise * self.np_random.normal(size=4)[action]
        return self.ask(), float(reward), self.asked == self.length, False, {}


class Prizes(Quiz):
    """Keeps its difficulty under another name."""

    def __init__(self, difficulty=1):
        super().__init__(level=difficulty)


class Caller(rlrun.Callback):
    def __init__(self, method, args=(), kwargs=None):
        self.call = method, args, kwargs or {}

    def on_evaluation(self, run, result):
        method, args, kwargs = self.call
        run.call_envs(method, *args, **kwargs)


class Bits(gym.Env):
    """Flip one bit a step to reach a goal, within as many steps as there are bits."""

    def __init__(self, count=15):
        self.observation_space, self.action_space = spaces.MultiBinary(2 * count), spaces.Discrete(count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rows, self.flips = self.np_random.integers(2, size=(2, self.action_space.n), dtype=np.int8), 0
        return self.rows.flatten(), {}

    def step(self, action):
        self.rows[0, action] ^= 1
        self.flips += 1
        is_there = bool((self.rows[0] == self.rows[1]).all())
        return (
            self.rows.flatten(),
            is_there - 1.0,
            is_there,
            self.flips == self.action_space.n,
            {"is_success": is_there},
        )


class Tag(ParallelEnv):
    """One step. The prey escapes by action 7 alone, and a catch pays each hunter 1 and the prey -1."""

    possible_agents = ("hunter_0", "hunter_1", "prey_0")

    def __init__(self):
        self.metadata = {}

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(8)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        agents, self.agents, caught = self.agents, [], float(actions["prey_0"] != 7)
        rewards = {agent: -caught if agent == "prey_0" else caught for agent in agents}
        ended, cut = dict.fromkeys(agents, True), dict.fromkeys(agents, False)
        return dict.fromkeys(agents, 0), rewards, ended, cut, {agent: {} for agent in agents}
