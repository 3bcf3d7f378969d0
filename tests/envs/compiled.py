"""Compiled environments for the tests."""

import numpy as np
from gymnasium import spaces

import rlrun


class Corridor(rlrun.CompiledEnv):
    """Walk right, from a random cell to cell 9."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(2)
    state_size = 1

    @staticmethod
    def initial(state, rng):
        state[0] = int(9 * rlrun.uniform(rng))

    @staticmethod
    def transition(state, action, rng):
        state[0] = max(state[0] + 2 * action - 1, 0)
        return float(state[0] == 9), state[0] == 9

    @staticmethod
    def observation(state, obs):
        obs[0] = state[0]


class Maze(Corridor):
    """Cells from 10 and moves from -1, which sometimes slip. Moves off the ends are illegal, and would raise."""

    observation_space = spaces.Discrete(5, start=10)
    action_space = spaces.Discrete(3, start=-1)

    @staticmethod
    def initial(state, rng):
        state[0] = 10 + int(3 * rlrun.uniform(rng))

    @staticmethod
    def transition(state, action, rng):
        assert 10 <= state[0] + action <= 14
        state[0] += action * (rlrun.uniform(rng) < 0.8)
        return int(state[0] == 14), state[0] == 14

    @staticmethod
    def legal_actions(state, mask):
        mask[0] = state[0] > 10
        mask[1:] = True


class Dials(Corridor):
    """Shows the last action, which has two dimensions."""

    observation_space = spaces.MultiDiscrete([3, 4], start=[0, 2])
    action_space = spaces.MultiDiscrete([3, 4], start=[0, 2])
    state_size = 2

    @staticmethod
    def initial(state, rng):
        state[1] = 2

    @staticmethod
    def transition(state, action, rng):
        state[:] = action
        return 10 * action[0] + action[1], rlrun.uniform(rng) < 0.2

    @staticmethod
    def observation(state, obs):
        obs[0] = state[0]
        obs[1] = state[1]


class Screen(Corridor):
    observation_space = spaces.Box(0, 255, (4, 10, 1), np.uint8)

    @staticmethod
    def observation(state, obs):
        obs[1, int(state[0]), 0] = 255


class FloatScreen(Screen):
    observation_space = spaces.Box(0, 255, (4, 10, 1), np.float64)


class Counted(Corridor):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, 2 * reward, *rest
