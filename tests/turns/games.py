"""Small turn-based games in PettingZoo's AEC API, and opponents for them."""

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv

from tests.support import small_config

TICTACTOE = {"id": "classic/tictactoe-v3", "api": "turn-based"}


def spiel(name, **kwargs):
    return {"id": f"open_spiel:{name}", "api": "turn-based", "kwargs": kwargs}


def aec(name, **kwargs):
    return {"factory": f"tests.turns.games:{name}", "api": "turn-based", "kwargs": kwargs}


def game_config(env, **overrides):
    return small_config(env, **{"eval__episodes": 4, "replay__capacity": 1200} | overrides)


class Base(AECEnv):
    def __init__(self, players):
        self.possible_agents, self.metadata = [f"p{seat}" for seat in range(players)], {}

    def reset(self, seed=None, options=None):
        self.agents, self.random = self.possible_agents[:], np.random.default_rng(seed)
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos, self.agent_selection, self.moves = {name: {} for name in self.agents}, "p0", 0

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        self._clear_rewards()
        self.move(action)
        self.moves += 1
        self._accumulate_rewards()
        return self._deads_step_first()


class Script(Base):
    """Each move is [rewards, the next seat, the seats that terminate]. A player sees [moves so far, own seat].

    If anyone is left after the last move, the game is truncated. `fault` spoils the second turn.
    """

    def __init__(self, script, fault=None):
        super().__init__(len(script[0][0]))
        self.script, self.fault = script, fault

    def observation_space(self, agent):
        return gym.spaces.Box(0, 99, (2,))

    def action_space(self, agent):
        return gym.spaces.Discrete(3)

    def observe(self, agent):
        fault = self.fault if self.moves == 1 else None
        obs = np.array([self.moves, int(agent[1])][: 1 if fault == "shape" else 2], np.float32)
        return {"observation": obs, "action_mask": np.array([1, 1, 0]) * (fault != "no move")}

    def move(self, action):
        rewards, seat, leaving = self.script[self.moves]
        self.agent_selection = "nobody" if self.fault == "stranger" else f"p{seat}"
        for name in self.agents:
            self.rewards[name], self.terminations[name] = rewards[int(name[1])], int(name[1]) in leaving
            self.truncations[name] = self.moves + 1 == len(self.script) and not self.terminations[name]
            self.infos[name] = {"moves": self.moves + 1}


class Echo(Base):
    """Each player sees a secret of its own on its first turn, and wins 1 by naming it on its third."""

    def __init__(self):
        super().__init__(2)

    def observation_space(self, agent):
        return gym.spaces.Box(0, 1, (3,))

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.secrets = dict(zip(self.agents, self.random.integers(2, size=2), strict=True))

    def observe(self, agent):
        return np.array([*(np.arange(2) == self.secrets[agent]) * (self.moves < 2), self.moves > 3], np.float32)

    def move(self, action):
        self.rewards[self.agent_selection] = int(self.moves > 3 and action == self.secrets[self.agent_selection])
        self.terminations = dict.fromkeys(self.agents, self.moves == 5)
        self.agent_selection = f"p{(self.moves + 1) % 2}"


class Uneven(Base):
    """The first player sees one number and names one of 1 to 4. The second sees three, and wins if it says `odd`."""

    def __init__(self):
        super().__init__(2)

    def observation_space(self, agent):
        return gym.spaces.Box(0, 9, (1 if agent == "p0" else 3,))

    def action_space(self, agent):
        return gym.spaces.Discrete(4, start=1) if agent == "p0" else gym.spaces.Discrete(2)

    def observe(self, agent):
        return np.full(self.observation_space(agent).shape, self.moves + 1, np.float32)

    def move(self, action):
        assert self.action_space(self.agent_selection).contains(int(action))
        if self.moves:
            self.rewards = {"p0": 1 - 2 * action, "p1": 2 * action - 1}
        self.terminations, self.agent_selection = dict.fromkeys(self.agents, bool(self.moves)), "p1"


class Pennies(Base):
    """The first player wins 2 if both show 0, 1 if both show 1, and else -1. Each should show 0 in 2 games of 5.

    The second does not see the first one's move. Move 2 is never legal, and `unit` multiplies the rewards.
    """

    def __init__(self, unit=1):
        super().__init__(2)
        self.unit = unit

    def observation_space(self, agent):
        return gym.spaces.MultiBinary(1)

    def action_space(self, agent):
        return gym.spaces.Discrete(3)

    def observe(self, agent):
        return {"observation": np.ones(1, np.int8), "action_mask": np.array([1, 1, 0], np.int8)}

    def move(self, action):
        if self.agent_selection == "p0":
            self.first, self.agent_selection = action, "p1"
            return
        won = self.unit * (2 - action if action == self.first else -1)
        self.rewards, self.terminations = {"p0": won, "p1": -won}, dict.fromkeys(self.agents, True)


def first_legal(observation, mask):
    return np.flatnonzero(mask)[0]


def last_legal(observation, mask):
    return np.flatnonzero(mask)[-1]


def always_zero(observation, mask):
    return 0
