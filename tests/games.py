"""Small real environments, each with one trait that a test needs."""

import ctypes
import itertools
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv


class Counter(gym.Env):
    """Counts its steps. `lengths` are dealt out by the order in which copies take their first step."""

    dealt: ClassVar = itertools.count()
    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, lengths=(3,), rewards=None, ending="terminated", mask=None, final_mask=None, info=None):
        self.lengths, self.length, self.rewards, self.ending = lengths, None, rewards, ending
        self.mask, self.final_mask, self.info = mask, final_mask or mask, info or {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.array([0], np.float32), {"action_mask": self.mask} if self.mask else {}

    def step(self, action):
        assert not self.mask or self.mask[action], "an illegal action"
        self.length = self.length or self.lengths[next(self.dealt) % len(self.lengths)]
        self.count += 1
        ended = self.count == self.length
        reward = self.rewards[self.count - 1] if self.rewards else 1.0
        info = {"action_mask": self.final_mask if ended else self.mask} if self.mask else {}
        flags = ended and self.ending != "truncated", ended and self.ending != "terminated"
        return np.array([self.count], np.float32), reward, *flags, info | self.info


class InPlace(gym.Env):
    """Changes one array, one dict and one mask in place, and returns them."""

    action_space = spaces.Discrete(3)

    def __init__(self, as_dict):
        self.array, self.mask = np.zeros(1, np.float32), np.zeros(3, np.int8)
        box = spaces.Box(0, 9, (1,))
        self.observation_space = spaces.Dict(count=box, action_mask=spaces.MultiBinary(3)) if as_dict else box
        self.obs = {"count": self.array, "action_mask": self.mask} if as_dict else self.array
        self.info = {} if as_dict else {"action_mask": self.mask}

    def show(self, count):
        self.array[0], self.mask[:] = count, np.arange(3) == count

    def reset(self, *, seed=None, options=None):
        self.show(0)
        return self.obs, self.info

    def step(self, action):
        self.show(self.array[0] + 1)
        return self.obs, 0.0, False, self.array[0] == 2, self.info


SPACES = {
    "discrete": spaces.Discrete(19, start=2),
    "box": spaces.Box(-1, 1, (2, 3), np.float64),
    "scalar": spaces.Box(-1, 1, ()),
    "multi_discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[-1, 0], [5, 0]]),
    "multi_binary": spaces.MultiBinary([2, 2]),
    "tuple": spaces.Tuple((spaces.Discrete(3, start=1), spaces.Box(0, 1, (2,)))),
    "dict": spaces.Dict(
        a=spaces.Discrete(2), b=spaces.Dict(c=spaces.MultiBinary(3), d=spaces.Tuple([spaces.Discrete(2)]))
    ),
    "nested_discrete": spaces.Dict(cell=spaces.Discrete(5)),
    "frames": spaces.Box(0, 255, (6, 6, 3), np.uint8),
    "grey_frames": spaces.Box(0, 255, (5, 4), np.uint8),
    "mixed_frames": spaces.Dict(
        camera=spaces.Box(0, 255, (3, 5, 5), np.uint8),
        health=spaces.Box(-9, 9, (3,)),
        heat=spaces.Box(-1, 1, (4, 4, 2)),
        item=spaces.Discrete(3),
        walls=spaces.MultiBinary([3, 3, 1]),
    ),
    "codes": spaces.Dict(
        board=spaces.Box(0, 4, (3, 3, 2), np.uint8),
        gold=spaces.Box(0, 900, (2,), np.int64),
        hand=spaces.Box(np.array([-1, 3]), np.array([2, 4]), dtype=np.int32),
        turn=spaces.Discrete(3),
    ),
    "codes_and_frames": spaces.Dict(
        board=spaces.Box(0, 4, (3, 3), np.uint8), camera=spaces.Box(0, 255, (3, 5, 5), np.uint8)
    ),
    "text": spaces.Text(4),
}
ACTIONS = {
    "shifted": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([2, 3], start=[1, -1]),
    "huge": spaces.MultiDiscrete([100, 100]),
}


class AnySpace(gym.Env):
    """One step an episode, which pays the sum of the action. Remembers what it was given."""

    seen: ClassVar = []

    def __init__(self, observation="discrete", action="shifted"):
        self.observation_space, self.action_space = SPACES[observation], ACTIONS[action]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.seen.append(action)
        return self.observation_space.sample(), float(np.sum(action)), True, False, {}


class AnyTeam(AnySpace):
    """Two agents with the same spaces."""

    def __init__(self, observation="discrete", action="shifted"):
        self.observation_space = spaces.Tuple([SPACES[observation]] * 2)
        self.action_space = spaces.Tuple([ACTIONS[action]] * 2)

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), [float(np.sum(own)) for own in action], False, True, {}


class Blink(gym.Env):
    """Shows one of two lights and then darkness, where naming the light pays: it takes a stack to remember."""

    action_space = spaces.Discrete(2)

    def __init__(self, observation):
        self.observation_space, self.sights = {
            "index": (spaces.Discrete(3), [0, 1, 2]),
            "vector": (spaces.Box(0, 1, (2,)), np.eye(3, 2, dtype=np.float32)),
            "frames": (
                spaces.Box(0, 255, (4, 4, 2), np.uint8),
                np.tile(255 * np.eye(3, 2, dtype=np.uint8)[:, None, None], (4, 4, 1)),
            ),
        }[observation]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.light, self.is_dark = self.np_random.integers(2), False
        return self.sights[self.light], {}

    def step(self, action):
        was_dark, self.is_dark = self.is_dark, True
        return self.sights[2], float(was_dark and action == self.light), was_dark, False, {}


class BlindCliffwalk(gym.Env):
    """Schaul et al., 2016: one action goes on, by turns 0 and 1, the other ends it; only the last state pays."""

    action_space = spaces.Discrete(2)

    def __init__(self, states):
        self.observation_space = spaces.Discrete(states)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        is_right, is_last = action == self.state % 2, self.state == self.observation_space.n - 1
        self.state += is_right and not is_last
        return self.state, float(is_right and is_last), is_last or not is_right, False, {}


class Casino(gym.Env):
    """One state, and rewards that are noise around 0: every true value is 0."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(10)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.np_random.normal(), False, False, {}


class Faulty(gym.Wrapper):
    """CartPole that goes wrong on its own step number `at`, unless a file named `mended` exists."""

    def __init__(self, fault, at):
        super().__init__(gym.make("CartPole-v1"))
        self.fault, self.left = fault, at

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.left -= 1
        if self.left or Path("mended").exists():
            return obs, reward, terminated, truncated, info
        if self.fault == "raise":
            raise ZeroDivisionError("the simulator broke")
        if self.fault == "exit":
            sys.exit()
        if self.fault.startswith("hang"):
            print("hanging", file=sys.stderr, flush=True)
            threading.Thread(target=time.sleep, args=(600,)).start()
            time.sleep(600) if self.fault == "hang" else _deadlock_in_c()
        if self.fault.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, self.fault))
        if self.fault == "print":
            print("chatter from Python")
            os.write(1, b"chatter from C\n")
        return {
            "nan_reward": (obs, np.nan, terminated, truncated, info),
            "nan_obs": (obs * np.nan, reward, terminated, truncated, info),
            "inf_final_obs": (obs * np.inf, reward, True, truncated, info),
            "shape": (obs[:1], reward, terminated, truncated, info),
            "old_gym": (obs, reward, terminated, info),
            "late_mask": (obs, reward, terminated, truncated, {"action_mask": [1, 0]}),
        }.get(self.fault, (obs, reward, terminated, truncated, info))


def _deadlock_in_c():
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.CDLL(None).pthread_mutex_lock(mutex)


class DeadEnd(Counter):
    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        return obs, reward, terminated, truncated, {"action_mask": [0, 0, 0]}


class IgnoresSeed(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=int.from_bytes(os.urandom(4)))


class RemembersLastEpisode(Counter):
    """Only an episode's first observation gives the memory away."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=seed)[0] + self.episodes, {}


class WindyLake(FrozenLakeEnv):
    def step(self, action):
        return super().step((action + 1) % 4)


def taxi_vector_form(num_envs, max_episode_steps, mode="NextStep"):
    makers = [lambda: gym.make("Taxi-v4", max_episode_steps=max_episode_steps)] * num_envs
    return SyncVectorEnv(makers, autoreset_mode=AutoresetMode(mode))


gym.register(
    "VectorTaxi-v0",
    lambda **_: gym.make("Taxi-v4").unwrapped,
    vector_entry_point=taxi_vector_form,
    max_episode_steps=5,
)


def row_potential(cell):
    return cell // 8


def describe_move(obs, action, reward, next_obs, terminated):
    return 1000 * obs + 100 * action + 10 * next_obs + reward + 0.5 * terminated


def broken_term(*_):
    raise KeyError("no such thing")


def score_by_start_value(policy):
    return policy.q_values(0).max()


class Chatty(gym.Wrapper):
    def step(self, action):
        print("a step")
        return self.env.step(action)


def masked_if_a_file_says_so():
    return Counter(mask=[1, 0, 1] if Path("masked").exists() else None)
