"""Games whose number of agents is a setting."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

TURNS = 3


def choir(sides=None, **kwargs):
    return {"factory": f"{__name__}:Choir", "api": "pettingzoo", "kwargs": kwargs, "sides": sides or {}}


class Choir(ParallelEnv):
    """In each of three turns, an agent earns 1 by naming the cue, 0 or 1. A rival earns it by naming the other.

    With `form` as `sequence` or `box`, the cue is in a row for each other agent, and as `flat` in those rows joined.
    """

    metadata: ClassVar = {}

    def __init__(self, n=3, form="own", name="singer", rivals=0, has_state=False):
        self.possible_agents = [f"{name}_{i}" for i in range(n)] + [f"rival_{i}" for i in range(rivals)]
        self.form, self.others = form, n + rivals - 1
        if has_state:
            self.state = lambda: np.full(n + rivals, self.cue, np.float32)

    def observation_space(self, agent):
        if self.form == "sequence":
            return spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True)
        return spaces.Box(0, 1, {"own": (2,), "box": (self.others, 2), "flat": (2 * self.others,)}[self.form])

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.turn, self.random = list(self.possible_agents), 0, np.random.default_rng(seed)
        return self.deal(), {}

    def deal(self):
        self.cue = int(self.random.integers(2))
        row = np.float32([self.cue, 1 - self.cue])
        rows = np.tile(row, (self.others, 1))
        return dict.fromkeys(self.possible_agents, {"own": row, "flat": rows.ravel()}.get(self.form, rows))

    def step(self, actions):
        rewards = {agent: float((action == self.cue) != ("rival" in agent)) for agent, action in actions.items()}
        self.turn += 1
        self.agents = self.agents if self.turn < TURNS else []
        return self.deal(), rewards, dict.fromkeys(actions, not self.agents), dict.fromkeys(actions, False), {}
