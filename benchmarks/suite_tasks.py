"""The tasks that the defaults must learn. This needs only Gymnasium, so that Stable-Baselines3 gets the same tasks."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np


@dataclass(frozen=True)
class SuiteTask:
    """`env` is a config's section of that name. Scores are divided by `reward_factor`."""

    env: dict[str, Any]
    steps: int
    target: float
    reward_factor: float = 1


def in_other_units(name: str, reward_factor: float = 1, moves_inputs: bool = False) -> gym.Env[Any, Any]:
    """With `moves_inputs`, inputs have sizes from 0.001 to 1,000, and lie up to 50 of those sizes away from 0."""
    env: gym.Env[Any, Any] = gym.wrappers.TransformReward(gym.make(name), lambda reward: reward_factor * float(reward))
    if not moves_inputs:
        return env
    shape = env.observation_space.shape or ()
    factor = np.resize([1000, 0.001, 50, 0.02, 300, 1], shape)
    offset = factor * np.resize([5, -50, 20, 0, -10, 50], shape)
    space = gym.spaces.Box(-np.inf, np.inf, shape, np.float32)
    return gym.wrappers.TransformObservation(env, lambda obs: (obs * factor + offset).astype(np.float32), space)


def _changed(name: str, steps: int, target: float, reward_factor: float = 1, moves_inputs: bool = False) -> SuiteTask:
    kwargs = {"name": name, "reward_factor": reward_factor, "moves_inputs": moves_inputs}
    return SuiteTask({"factory": f"{__name__}:in_other_units", "kwargs": kwargs}, steps, target, reward_factor)


def _stock(products: int, target: float) -> SuiteTask:
    return SuiteTask({"factory": "examples.stock:Stock", "kwargs": {"products": products}}, 200_000, target)


TASKS = {
    "cartpole": SuiteTask({"id": "CartPole-v1"}, 50_000, 475),
    "cartpole-rewards-1000": _changed("CartPole-v1", 50_000, 475, reward_factor=1000),
    "cartpole-rewards-0.001": _changed("CartPole-v1", 50_000, 475, reward_factor=0.001),
    "cartpole-other-inputs": _changed("CartPole-v1", 50_000, 475, moves_inputs=True),
    "acrobot": SuiteTask({"id": "Acrobot-v1"}, 100_000, -90),
    "acrobot-other-units": _changed("Acrobot-v1", 100_000, -90, reward_factor=100, moves_inputs=True),
    "mountaincar": SuiteTask({"id": "MountainCar-v0"}, 200_000, -130),
    "lunarlander": SuiteTask({"id": "LunarLander-v3"}, 300_000, 200),
    "taxi": SuiteTask({"id": "Taxi-v4"}, 100_000, 7.9),
    "cliffwalking": SuiteTask({"id": "CliffWalking-v1"}, 100_000, -13),
    "slippery-8x8": SuiteTask({"id": "FrozenLake8x8-v1"}, 100_000, 0.85),
    "minigrid-empty": SuiteTask({"id": "MiniGrid-Empty-8x8-v0"}, 60_000, 0.9),
    "minigrid-doorkey": SuiteTask({"id": "MiniGrid-DoorKey-5x5-v0"}, 60_000, 0.9),
    "stock-3": _stock(3, 580),
    "stock-6": _stock(6, 1130),
    "minatar-breakout": SuiteTask({"id": "MinAtar/Breakout-v1"}, 300_000, 12),
}
