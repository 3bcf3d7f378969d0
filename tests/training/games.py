"""Games with noise, metrics and levels. They lie apart from their tests so that a worker need not import torch."""

import os
import signal

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv

from tests.habits import GlobalDice, Lamps


class NoisyLamps(Lamps):
    """Each action has noise of its own, so that common seeds do not cancel it. It counts the steps of all copies."""

    steps, signal_at = 0, None

    def pay(self, action):
        NoisyLamps.steps += 1
        if NoisyLamps.steps == NoisyLamps.signal_at:
            os.kill(os.getpid(), signal.SIGINT)
        return super().pay(action) + 3 * self.np_random.normal(size=2)[action]


class Levels(GlobalDice):
    """A right press pays 1 / level, and the lamps shine as brightly, so a call shows in the very next observation."""

    def __init__(self, level=1):
        self.level = level

    def set_level(self, level):
        self.level = level

    def add(self, levels):
        self.level += levels
        return self.turn

    def see(self):
        return super().see() / self.level

    def reset(self, **options):
        self.hits, self.turns = 0, 7 + options["seed"] % 5
        return super().reset(**options)

    def step(self, action):
        obs, hit, *_ = super().step(action)
        self.hits += hit
        info = {"level": self.level, "is_success": self.hits == self.turns}
        return obs, hit / self.level, self.turn == self.turns, False, info


class Scored(Lamps):
    """`misses` is 10 less the return. `rare` and `is_success` come only with a return of `enough` or more."""

    def __init__(self, enough=7):
        self.enough = enough

    def reset(self, **options):
        self.hits = 0
        return super().reset(**options)

    def pay(self, action):
        self.hits += (reward := super().pay(action))
        return reward

    def info(self):
        won = {"is_success": True, "rare": np.float32([self.hits])} if self.hits >= self.enough else {}
        return {"misses": self.turn - self.hits, **won}


def vector_form(num_envs):
    return SyncVectorEnv([Scored] * num_envs)


gym.register("Scored-v0", Scored, vector_entry_point=vector_form)
