"""Finds a wrapper that keeps running statistics, by feeding copies of it different episodes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from types import CellType, FunctionType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

from rlrun.envs.making.make import nested_envs
from rlrun.errors import USER_FAULTS, ConfigError
from rlrun.records import Array
from rlrun.system.generators import keeping_generators

_EPISODES, _LENGTH, _FIRST_LOOK, _MOST_CALLS = 5, 30, 2, 5000
_TOLERANCE = 1e-5
_NAME = re.compile(
    "(^|_)(mean|avg|average|var|variance|std|rms|squares|m2|stats|statistics|norm.*|scaler|running)(_|$)"
)
_NORMALIZERS = {"observations": wrappers.NormalizeObservation, "rewards": wrappers.NormalizeReward}
_TRANSFORMS = (wrappers.TransformObservation, wrappers.TransformReward)
_REMEDIES = {"observations": "network.standardize", "rewards": "algorithm.reward_scale"}


def statistics_error(key: str, culprit: str, of: str) -> ConfigError:
    """`of` is "observations" or "rewards"."""
    problem = f"{culprit} keeps statistics of the {of} in each copy, which evaluation and a saved policy would lack"
    return ConfigError(key, f"{problem}; remove it, since `{_REMEDIES[of]}` does its work")


def running_statistics(env: Any) -> Iterator[ConfigError]:
    layers = nested_envs(env)
    for depth, layer in enumerate(layers[:-1]):
        if of := _statistics_kept_by(layer, layers[depth + 1 :]):
            yield statistics_error("env.wrappers", type(layer).__name__, of)


def may_keep_statistics(env: Any) -> bool:
    """Whether a layer applies a user's function, or holds an attribute with a name such as `mean` or `std`."""
    layers = nested_envs(env)
    own = [getattr(layer, "__dict__", {}) for layer in layers if not _is_gymnasiums(layer)]
    helpers = [getattr(value, "__dict__", {}) for attributes in own for value in attributes.values()]
    names = (str(name) for attributes in own + helpers for name in attributes)
    return any(type(layer) in _TRANSFORMS for layer in layers) or any(map(_NAME.search, names))


def _is_gymnasiums(layer: Any) -> bool:
    return type(layer).__module__.startswith("gymnasium.")


def _statistics_kept_by(layer: Any, inner: list[Any]) -> str | None:
    """Gives "observations" or "rewards" if the wrapper's output depends on their exact values in earlier episodes.

    That of a clock or a curriculum does not, since those count steps or pass thresholds.
    """
    for of, kind in _NORMALIZERS.items():
        if isinstance(layer, kind):
            return of if getattr(layer, "update_running_mean", True) else None
    if not isinstance(inner[0], gym.Env) or (_is_gymnasiums(layer) and type(layer) not in _TRANSFORMS):
        return None
    with suppress(*USER_FAULTS):  # The wrapper cannot be copied, or needs the real environment.
        if not isinstance(layer, gym.ObservationWrapper | gym.RewardWrapper) and _passes_numbers_on(layer, inner):
            return None
        usual, again = _last_episode(layer, inner, 1, 1.0), _last_episode(layer, inner, 1, 1.0)
        for of, history in (("observations", (2, 1.0)), ("rewards", (1, 1.01))):
            if _is_close(usual[of], again[of]) and not _is_close(usual[of], _last_episode(layer, inner, *history)[of]):
                return of
    return None


class _MadeUp(gym.Env[Any, Any]):
    """Has the spaces of `env`, and random observations and rewards. The last episode is always the same."""

    def __init__(self, env: gym.Env[Any, Any], seed: int, reward_factor: float) -> None:
        self.observation_space = deepcopy(env.observation_space)
        self.action_space = deepcopy(env.action_space)
        self.action_space.seed(0)
        self.given: list[Any] = []
        self._calls = self._steps = 0
        self.begin(seed, reward_factor)

    def begin(self, seed: int, reward_factor: float) -> None:
        self.observation_space.seed(seed)
        self.np_random = np.random.default_rng(0)
        self._reward_factor = reward_factor

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._steps += 1
        is_team = isinstance(self.observation_space, spaces.Tuple) and isinstance(self.action_space, spaces.Tuple)
        reward = self._reward_factor * self.np_random.normal(1, 2, len(action) if is_team else ())
        self.given = [self._observe(), np.asarray(reward).tolist()]
        obs, reward = deepcopy(self.given)
        return obs, reward, self._steps >= _LENGTH, False, {}

    def _observe(self) -> Any:
        self._calls += 1
        if self._calls > _MOST_CALLS:
            raise RuntimeError("the wrapper waits for something that only the real environment does")
        return self.observation_space.sample()


def _around(layer: Any, inner: list[Any], made_up: _MadeUp) -> Any:
    """Copies the wrapper alone, with `made_up` in the place of all that it wraps."""
    memo: dict[int, Any] = dict.fromkeys(map(id, inner), made_up)
    for value in vars(layer).values():
        if isinstance(value, FunctionType) and value.__closure__:  # `deepcopy` would share what it has captured.
            cells = tuple(CellType(deepcopy(cell.cell_contents, memo)) for cell in value.__closure__)
            memo[id(value)] = FunctionType(value.__code__, value.__globals__, None, value.__defaults__, cells)
    return deepcopy(layer, memo)


def _passes_numbers_on(layer: Any, inner: list[Any]) -> bool:
    made_up = _MadeUp(inner[0], 0, 1.0)
    wrapper = _around(layer, inner, made_up)
    with keeping_generators(0):
        wrapper.reset(seed=0)
        for _ in range(_FIRST_LOOK):
            shown = wrapper.step(made_up.action_space.sample())[:2]
    return np.array_equal(_flat(shown), _flat(made_up.given))


def _last_episode(layer: Any, inner: list[Any], seed: int, reward_factor: float) -> dict[str, Array]:
    """Gives the wrapper's output in a fixed episode, played twice after others that depend on the arguments."""
    made_up = _MadeUp(inner[0], seed, reward_factor)
    wrapper = _around(layer, inner, made_up)
    actions = deepcopy(wrapper.action_space)
    actions.seed(0)
    with keeping_generators(0):
        for episode in range(_EPISODES):
            if episode >= _EPISODES - 2:
                made_up.begin(0, 1.0)
            observations = [deepcopy(wrapper.reset(seed=episode)[0])]
            rewards = []
            for _ in range(_LENGTH):
                obs, reward, terminated, truncated, _ = wrapper.step(actions.sample())
                observations.append(deepcopy(obs))
                rewards.append(reward)
                if np.all(terminated) or np.all(truncated):
                    break
    return {"observations": _flat(observations), "rewards": _flat(rewards)}


def _flat(value: Any) -> Array:
    if isinstance(value, dict | list | tuple):
        return np.concatenate([[], *map(_flat, value.values() if isinstance(value, dict) else value)])
    return np.zeros(0) if isinstance(value, str) else np.ravel(np.asarray(value, np.float64))


def _is_close(first: Array, second: Array) -> bool:
    return first.shape == second.shape and np.allclose(first, second, _TOLERANCE, 1e-9, equal_nan=True)
