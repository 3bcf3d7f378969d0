"""Games with sides, and functions that play one."""

import random
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

SIDES = {"hunters": ["hunter_*"], "prey": ["prey_*"]}


def sided(name, sides=SIDES, played_by=None, api="pettingzoo", **kwargs):
    return {"factory": f"{__name__}:{name}", "api": api, "kwargs": kwargs, "sides": sides, "played_by": played_by or {}}


class Tag(ParallelEnv):
    """One step. The prey escapes by action 7 alone, and a catch pays each hunter 1 and the prey -1."""

    metadata: ClassVar = {"render_modes": ["ansi"]}
    possible_agents = ("hunter_0", "hunter_1", "prey_0")

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(8)

    def reset(self, seed=None, options=None):
        self.agents, self.actions = list(self.possible_agents), {}
        return dict.fromkeys(self.agents, 0), {}

    def pay(self, actions):
        caught = float(actions["prey_0"] != 7)
        return {agent: -caught if agent == "prey_0" else caught for agent in actions}

    def step(self, actions):
        self.agents, self.actions = [], actions
        flags = (dict.fromkeys(actions, value) for value in (True, False))
        return dict.fromkeys(actions, 0), self.pay(actions), *flags, {}

    def render(self):
        return f"prey {self.actions.get('prey_0')}"


class Stakes(Tag):
    """Hunter i earns `high` by action i + 1, and the prey `low` by action 7."""

    def __init__(self, high=1e4, low=1e-3):
        self.stakes = {"hunter_0": (1, high), "hunter_1": (2, high), "prey_0": (7, low)}

    def pay(self, actions):
        return {agent: stake * (actions[agent] == best) for agent, (best, stake) in self.stakes.items()}


class Named(Tag):
    possible_agents = ('=a,"b"', "<i>[0]", "prey_0")


class Ledger(Tag):
    """Three steps that pay 1, 2 and -4. The first agent leaves after one, and only the prey reports success."""

    def reset(self, seed=None, options=None):
        self.t = 0
        return super().reset()

    def step(self, actions):
        self.t += 1
        ended = {agent: self.t == (1 if agent == "hunter_0" else 3) for agent in actions}
        self.agents = [agent for agent in actions if not ended[agent]]
        rewards = {agent: {"hunter_0": 1, "hunter_1": 2, "prey_0": -4}[agent] for agent in actions}
        infos = {"prey_0": {"is_success": True}} if self.t == 3 else {}
        return dict.fromkeys(actions, 0), rewards, ended, dict.fromkeys(actions, False), infos


class Chase(ParallelEnv):
    """Sides that differ in size and spaces, and whose agents are interleaved. It has masks, deaths and a state.

    All stand on a ring of 6 cells. A prey that shares a cell with a hunter is out. It refuses an illegal action.
    """

    metadata: ClassVar = {}
    possible_agents = ("hunter_0", "prey_0", "hunter_1", "prey_1", "hunter_2")

    def observation_space(self, agent):
        return spaces.Box(0, 6, (5 if "hunter" in agent else 2,))

    def action_space(self, agent):
        return spaces.Discrete(3 if "hunter" in agent else 5)

    def state(self):
        return self.cells.astype(np.float32)

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        self.cells = np.random.default_rng(seed).permutation(6)[:5]
        return self._seen(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        self.t += 1
        for agent, action in actions.items():
            assert self._mask(agent)[action], f"{agent} may not take {action}"
            self.cells[self.possible_agents.index(agent)] += action - 1
        self.cells %= 6
        ended = {a: "prey" in a and self.cells[self.possible_agents.index(a)] in self.cells[::2] for a in actions}
        rewards = {agent: -1.0 * ended[agent] if "prey" in agent else sum(ended.values()) for agent in actions}
        cut = dict.fromkeys(actions, self.t == 7)
        self.agents = [agent for agent in actions if not (ended[agent] or cut[agent])]
        obs, infos = self._seen(actions)
        return obs, rewards, ended, cut, infos

    def _mask(self, agent):
        return np.arange(self.action_space(agent).n) != self.cells[self.possible_agents.index(agent)] % 3

    def _seen(self, agents):
        obs = {a: np.roll(self.state(), -self.possible_agents.index(a))[: 5 if "hunter" in a else 2] for a in agents}
        return obs, {agent: {"action_mask": self._mask(agent)} for agent in agents}


class Unlike(Tag):
    """One step with a cue of 0 or 1. Hunters see it in an image and must name it, and the prey must steer by it."""

    def observation_space(self, agent):
        return spaces.Box(0, 255, (12, 12, 3), np.uint8) if "hunter" in agent else spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2) if "hunter" in agent else spaces.Box(-1, 1, (2,))

    @staticmethod
    def seen(agent, cue):
        return np.full((12, 12, 3), 255 * cue, np.uint8) if "hunter" in agent else np.float32([cue - 0.5])

    def reset(self, seed=None, options=None):
        self.agents, self.cue = list(self.possible_agents), seed % 2
        return {agent: self.seen(agent, self.cue) for agent in self.agents}, {}

    def pay(self, actions):
        steered = -np.abs(actions["prey_0"] - [2 * self.cue - 1, 1 - 2 * self.cue]).sum()
        return {agent: float(action == self.cue) if "hunter" in agent else steered for agent, action in actions.items()}

    def step(self, actions):
        return {agent: self.seen(agent, self.cue) for agent in actions}, *super().step(actions)[1:]


class Crowded(Tag):
    """The hunters see a set, and the prey sees category codes."""

    def observation_space(self, agent):
        if "hunter" in agent:
            return spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True)
        return spaces.Box(0, 3, (4,), np.int64)

    def _seen(self):
        return {a: np.ones((3, 2), np.float32) if "hunter" in a else np.arange(4) for a in self.possible_agents}

    def reset(self, seed=None, options=None):
        return self._seen(), super().reset()[1]

    def step(self, actions):
        return self._seen(), *super().step(actions)[1:]


class AskedForMasks(Chase):
    def _seen(self, agents):
        return super()._seen(agents)[0], {}

    def action_mask(self, agent):
        return self._mask(agent)


class Failing(Chase):
    """Raises once the class's `steps_left` have run out."""

    steps_left = -1

    def step(self, actions):
        Failing.steps_left -= 1
        if not Failing.steps_left:
            raise OSError("the game fell over")
        return super().step(actions)


class Padded:
    """A mappo game of one step that pays each agent its action. All masks are as wide as the last agent's."""

    action_space = (spaces.Discrete(2), spaces.Discrete(2), spaces.Discrete(4))
    masks = np.array([[1, 1, 0, 0], [0, 1, 0, 0], [1, 1, 1, 0]])

    def reset(self, episode):
        return {"x": np.zeros((3, 2))}, np.ones(3), self.masks

    def step(self, actions):
        assert self.masks[range(3), actions].all()
        return {"x": np.zeros((3, 2))}, actions, True, {}, np.ones(3), np.ones(3), self.masks


class Unnamed(gymnasium.Env):
    """One step, in which agent i earns 1 by action i."""

    observation_space = spaces.Tuple([spaces.Discrete(1)] * 3)
    action_space = spaces.Tuple([spaces.Discrete(3)] * 3)

    def reset(self, seed=None, options=None):
        return (0, 0, 0), {}

    def step(self, actions):
        return (0, 0, 0), [float(action == agent) for agent, action in enumerate(actions)], True, False, {}


def escape(obs, mask):
    return 7


def stay(obs, mask):
    return 0


def first_illegal(obs, mask):
    return int(np.argmin(mask))


def any_legal(obs, mask):
    return random.choice(np.flatnonzero(mask))


def prey_escapes(policy):
    return float(policy.act(0, agent="prey_0") == 7) + policy.q_values(0, agent="hunter_0").size
