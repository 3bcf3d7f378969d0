"""Team games for the tests. `Script` is one game in all three conventions."""

import os
import signal
import subprocess
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

NEVER = 99


def team(name, api="mappo", **kwargs):
    return {"factory": f"tests.teams.games:{name}", "api": api, "kwargs": kwargs}


def script(api, **kwargs):
    return team({"mappo": "Mappo", "pettingzoo": "Zoo", "gymnasium-team": "Tuples"}[api], api, **kwargs)


class Script:
    """After t steps agent i sees t + 1 in each of its `widths[i]` entries, and action t % its count is illegal.

    Each step that it takes pays i + 1. It joins, dies or is cut off after the steps given. Arrays change in place.
    """

    seen: ClassVar = []

    def __init__(self, joins=(0, 0), dies=(2, NEVER), cut=(5, 5), widths=(1, 1), counts=(3, 3), state=True, spoil=None):
        self.joins, self.dies, self.cut, self.counts = map(np.array, (joins, dies, cut, counts))
        self.obs, self.masks = [np.zeros(width, np.float32) for width in widths], [np.zeros(n, np.int8) for n in counts]
        self.whole, self.has_state, self.spoil = np.zeros(2), state, spoil or {}

    def show(self, t):
        self.t, self.whole[:] = t, (10 + t, 0)
        for obs, mask in zip(self.obs, self.masks, strict=True):
            obs[:], mask[:] = t + 1, np.arange(len(mask)) != t % len(mask)
        self.dead, self.off = t >= self.dies, (t >= self.cut) & (self.cut < self.dies)
        self.alive = (t >= self.joins) & ~self.dead & ~self.off

    def advance(self, actions):
        self.seen.append(actions)
        acted = self.alive
        assert all(self.masks[agent][actions[agent]] for agent in np.flatnonzero(acted)), "an illegal action"
        self.show(self.t + 1)
        return acted, acted * np.arange(1.0, 3.0)

    def spoiled(self, *result):
        """From the second step on, `spoil` replaces entries of the result."""
        return tuple(self.spoil.get(f"at{at}", value) if self.t > 1 else value for at, value in enumerate(result))


class Mappo(Script):
    episodes: ClassVar = []

    def __init__(self, timeout=0, one_hot=False, **kwargs):
        super().__init__(**kwargs)
        self.action_space, self.timeout, self.one_hot = [spaces.Discrete(n) for n in self.counts], timeout, one_hot
        if self.has_state:
            self.get_global_state = lambda: {"whole": self.whole}

    def reset(self, episode):
        self.episodes.append(episode)
        self.show(0)
        return {"t": self.obs}, self.alive[:, None], self.masks

    def step(self, actions):
        rewards = self.advance([list(row).index(1) for row in actions] if self.one_hot else actions)[1]
        active, bad = self.alive | self.off, self.off == self.timeout
        return self.spoiled({"t": self.obs}, rewards[:, None], self.dead | self.off, {}, active, bad, self.masks)


class Zoo(Script, ParallelEnv):
    metadata: ClassVar = {}
    possible_agents: ClassVar = ["a", "b"]

    def observation_space(self, agent):
        return spaces.Box(0, 99, self.obs["ab".index(agent)].shape)

    def action_space(self, agent):
        return spaces.Discrete(self.counts["ab".index(agent)])

    def state(self):
        return self.whole if self.has_state else super().state()

    def dicts(self, shown, *columns):
        self.agents = [name for name, alive in zip("ab", self.alive, strict=True) if alive]
        columns = (self.obs, *columns, [{"action_mask": mask} for mask in self.masks])
        return tuple({"ab"[agent]: column[agent] for agent in np.flatnonzero(shown)} for column in columns)

    def reset(self, seed=None, options=None):
        self.show(0)
        return self.dicts(self.alive)

    def step(self, actions):
        assert list(actions) == self.agents
        acted, rewards = self.advance([actions.get(name) for name in "ab"])
        return self.spoiled(*self.dicts(acted | self.alive, rewards, self.dead, self.off))


class Tuples(Script, gym.Env):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.observation_space = spaces.Tuple(spaces.Box(0, 99, obs.shape) for obs in self.obs)
        self.action_space = spaces.Tuple(map(spaces.Discrete, self.counts))
        if self.has_state:
            self.state = lambda: self.whole

    def reset(self, *, seed=None, options=None):
        self.show(0)
        return tuple(self.obs), {"action_mask": self.masks}

    def step(self, actions):
        rewards = list(self.advance(actions)[1])
        return self.spoiled(tuple(self.obs), rewards, list(self.dead), list(self.off), {"action_mask": self.masks})


class TwoStep(ParallelEnv):
    """Rashid et al., 2018. State 0 is the start, 1 is game A and 2 is game B."""

    metadata: ClassVar = {}
    possible_agents: ClassVar = ["first", "second"]

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return np.eye(3)[self.at]

    def reset(self, seed=None, options=None):
        self.at, self.agents = 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        names, is_over = self.agents, self.at > 0
        reward = [0, 7, [[0, 1], [1, 8]][actions["first"]][actions["second"]]][self.at]
        self.at, self.agents = self.at or 1 + actions["first"], [] if is_over else names
        return (*(dict.fromkeys(names, value) for value in (self.at, reward, is_over, False)), {})


class Eyes(gym.Env):
    """Two agents that each see an image and a number."""

    observation_space = spaces.Tuple(
        [spaces.Dict(image=spaces.Box(0, 255, (4, 4, 3), np.uint8), level=spaces.Box(-9, 9, (1,)))] * 2
    )
    action_space = spaces.Tuple([spaces.Discrete(2, start=5)] * 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def look(self):
        self.observation_space.seed(int(self.np_random.integers(99)))
        return self.observation_space.sample()

    def step(self, actions):
        return self.look(), [action - 5 for action in actions], False, bool(self.np_random.random() < 0.2), {}


class Chess(AECEnv):
    metadata: ClassVar = {}
    possible_agents: ClassVar = ["white", "black"]


class Troubled(gym.Wrapper):
    """CartPole that leaves its process's id in a file, and on its step `at` goes wrong unless `mended` exists."""

    def __init__(self, fault, at):
        super().__init__(gym.make("CartPole-v1"))
        self.fault, self.left = fault, at

    def step(self, action):
        Path(f"{os.getpid()}.pid").touch()
        self.left -= 1
        if not self.left and not Path("mended").exists():
            self.go_wrong()
        return self.env.step(action)

    def go_wrong(self):
        simulator = subprocess.Popen(["sleep", "3600"])
        Path(f"{simulator.pid}.simulator").touch()
        if self.fault == "raise":
            raise ZeroDivisionError("the simulator broke")
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.fault == "spin":
            sum(range(10**13))  # never lets go of the GIL
        time.sleep(3600)


def potential(obs):
    return obs["t"].sum()


def describe_move(obs, action, reward, next_obs, terminated):
    return 100 * len(obs["t"]) + 10 * next_obs["t"][0] + reward


class Outcomes(Zoo):
    """Agent a fails when it dies, and agent b succeeds when it does."""

    def step(self, actions):
        *result, infos = super().step(actions)
        for name, over in result[2].items():
            infos[name] |= {"is_success": name == "b"} if over else {}
        return *result, infos


class StateAsData(Zoo):
    state = "playing"


class Nested(Zoo):
    """Its observations carry the mask, of which its space says nothing. It gives no infos."""

    def dicts(self, shown, *columns):
        obs, *others, infos = super().dicts(shown, *columns)
        return {name: {"observation": obs[name], **infos[name]} for name in obs}, *others, None


class TuplesWithMethod(Tuples):
    def action_masks(self):
        return self.masks

    def reset(self, *, seed=None, options=None):
        return super().reset()[0], None

    def step(self, actions):
        return *super().step(actions)[:4], None


class Absent:
    """One agent that is away for steps 3 and 4 of 6. Only the steps that it takes pay."""

    action_space = spaces.Discrete(2)

    def reset(self, episode):
        self.t = 0
        return {"t": [[0.0]]}, [1], None

    def step(self, actions):
        reward, self.t = float(self.t not in (2, 3)), self.t + 1
        return {"t": [[float(self.t)]]}, [reward], self.t == 6, {}, [self.t not in (2, 3)], [1], None
