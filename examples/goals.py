"""Two tasks with goals, which hindsight replay learns and plain replay does not."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

KEYS = ("observation", "achieved_goal", "desired_goal")


class Bits(gym.Env[dict[str, np.ndarray], Any]):
    """After Andrychowicz et al. (2017). Flip one bit a step to reach a goal, within as many steps as there are bits."""

    def __init__(self, count: int = 15) -> None:
        self.observation_space = spaces.Dict(dict.fromkeys(KEYS, spaces.MultiBinary(count)))
        self.action_space = spaces.Discrete(count)
        self.count = self.limit = count

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return -(achieved_goal != desired_goal).any(axis=-1).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, np.ndarray], dict]:
        super().reset(seed=seed)
        self.state, self.goal = self.deal()
        self.steps = 0
        return self.show(), {}

    def step(self, action: Any) -> tuple[dict[str, np.ndarray], float, bool, bool, dict]:
        self.move(action)
        self.steps += 1
        reward = float(self.compute_reward(self.state, self.goal, {}))
        return self.show(), reward, reward == 0, self.steps == self.limit, {"is_success": reward == 0}

    def deal(self) -> np.ndarray:
        return self.np_random.integers(2, size=(2, self.count), dtype=np.int8)

    def move(self, action: Any) -> None:
        self.state[action] ^= 1

    def show(self) -> dict[str, np.ndarray]:
        return dict(zip(KEYS, (self.state.copy(), self.state.copy(), self.goal.copy()), strict=True))


class Reach(Bits):
    """Steer a point to within 0.1 of a goal in a cube, by up to 0.1 along each axis, in 30 steps."""

    def __init__(self, count: int = 3) -> None:
        self.observation_space = spaces.Dict(dict.fromkeys(KEYS, spaces.Box(-1, 1, (count,), np.float32)))
        self.action_space = spaces.Box(-1, 1, (count,), np.float32)
        self.count = count
        self.limit = 30

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.1).astype(np.float32)

    def deal(self) -> np.ndarray:
        return self.np_random.uniform(-1, 1, (2, self.count)).astype(np.float32)

    def move(self, action: Any) -> None:
        self.state = np.clip(self.state + 0.1 * action, -1, 1).astype(np.float32)
