"""Small tasks whose actions are Boxes, Tuples and Dicts."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import rlrun

ACTIONS = {
    "box": spaces.Box(np.float32([-2, 0.1]), np.float32([2, 0.7])),
    "number": spaces.Box(0, 1, (), np.float64),
    "grid": spaces.Box(-1, 1, (2, 3)),
    "whole": spaces.Box(np.array([-1, 0, 7]), np.array([1, 1000, 7]), dtype=np.int64),
    "mixed": spaces.Tuple((spaces.Discrete(3, start=-1), spaces.Box(0, 5, (1,)))),
    "nested": spaces.Dict(
        aim=spaces.Box(-1, 1, (2,), np.float64),
        hands=spaces.Tuple((spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3], start=[1, 0]))),
        weapon=spaces.Discrete(3),
    ),
    "buttons": spaces.Dict(jump=spaces.Discrete(2), run=spaces.MultiDiscrete([2, 3])),
    "short": spaces.Box(0, 1, (3,)),
    "long": spaces.Box(0, 1, (5,)),
    "unbounded": spaces.Dict(push=spaces.Box(0, np.inf, (1,))),
    "huge": spaces.Box(-3.4e38, 3.4e38, (1,)),
    "text": spaces.Tuple((spaces.Discrete(2), spaces.Text(3))),
}
# Each forbids the first choice of the last discrete part.
MASKS = {
    "tuple": ("mixed", (np.int8([0, 1, 1]), None)),
    "flat": ("mixed", np.int8([0, 1, 1])),
    "list": ("mixed", [0, 1, 1]),
    "dict": ("nested", {"weapon": np.int8([0, 1, 1])}),
    "discrete dict": ("buttons", {"jump": None, "run": (np.int8([1, 1]), np.int8([0, 1, 1]))}),
}


def numbers_of(action):
    if isinstance(action, dict | tuple):
        return np.concatenate([numbers_of(one) for one in (action.values() if isinstance(action, dict) else action)])
    return np.ravel(action).astype(float)


class Controls(gym.Env):
    """Pays for small actions. It refuses an action outside of its space or its mask."""

    observation_space = spaces.Box(-1, 1, (3,))

    def __init__(self, action="box", mask=None):
        action, self.mask = MASKS[mask] if mask else (action, None)
        self.action_space = ACTIONS[action]
        self.forbidden = {"mixed": (0, -1), "nested": (-1, 0), "buttons": (-1, 0)}[action] if mask else None

    def show(self):
        return self.np_random.uniform(-1, 1, 3).astype("f"), {} if self.mask is None else {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action), action
        numbers = numbers_of(action)
        assert not self.forbidden or numbers[self.forbidden[0]] != self.forbidden[1]
        self.steps += 1
        obs, info = self.show()
        return obs, -float(np.abs(numbers).clip(0, 2).mean()), False, self.steps == 5, info


class ControlsTeam(gym.Env):
    def __init__(self, actions):
        self.agents = [Controls(action) for action in actions]
        self.observation_space = spaces.Tuple([Controls.observation_space] * len(actions))
        self.action_space = spaces.Tuple([one.action_space for one in self.agents])

    def reset(self, *, seed=None, options=None):
        return tuple(one.reset(seed=seed + index)[0] for index, one in enumerate(self.agents)), {}

    def step(self, action):
        obs, rewards, _, truncated, _ = zip(*map(Controls.step, self.agents, action), strict=True)
        return obs, list(rewards), False, truncated[0], {}


class Slider(rlrun.CompiledEnv):
    """Shows its last action."""

    observation_space = spaces.Box(-2, 2, (2,))
    action_space = ACTIONS["box"]
    state_size = 2

    @staticmethod
    def initial(state, rng):
        state[0] = rlrun.uniform(rng)

    @staticmethod
    def transition(state, action, rng):
        reward = -abs(state[0] - action[0])
        state[0], state[1] = action[0], action[1]
        return reward, rlrun.uniform(rng) < 0.2

    @staticmethod
    def observation(state, obs):
        obs[0], obs[1] = state[0], state[1]


def lanes(num_envs, action):
    return SyncVectorEnv([lambda: Controls(action)] * num_envs)


def controls(action="box", **kwargs):
    return {"factory": "tests.actions.controls:Controls", "kwargs": {"action": action, **kwargs}}


def controls_team(*actions):
    return {"factory": "tests.actions.controls:ControlsTeam", "api": "gymnasium-team", "kwargs": {"actions": actions}}
