"""EnvPool's tasks, as a Gymnasium `VectorEnv` that follows its seed."""

import difflib
import warnings
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from rlrun.config.schema import ENVPOOL, EnvConfig
from rlrun.errors import ConfigError
from rlrun.spaces.actions import MASK_KEY

_NO_LIMIT = np.iinfo(np.int32).max
_SET_BY_RLRUN = {"num_envs": "env.num_envs", "batch_size": "env.num_envs", "seed": "seed"}


class EnvPool(VectorEnv[Any, Any, Any]):
    """A pool is seeded once, when it is built. So a reset with a seed builds another."""

    def __init__(self, envpool: Any, config: EnvConfig, lanes: int, render_mode: str | None) -> None:
        self._envpool = envpool
        self._name = config.name.removeprefix(ENVPOOL)
        self._settings = {"num_threads": 1, **config.kwargs, "num_envs": lanes}
        if config.max_episode_steps:
            self._settings["max_episode_steps"] = config.max_episode_steps
        self._require_known(config)
        if render_mode:
            self._settings["render_mode"] = render_mode
        self._pool = pool = self._build(0)
        if pool.config["max_num_players"] > 1:
            raise ConfigError("env.id", f"{config.name} has several players, and rlrun takes EnvPool's tasks for one")
        with warnings.catch_warnings(action="ignore"):  # Gymnasium warns that the bounds are float64.
            self.single_observation_space = _corrected(pool.observation_space)
            self.single_action_space = pool.action_space
        self.num_envs = lanes
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": ["rgb_array"]}
        self.step_limit = limit if (limit := pool.config["max_episode_steps"]) < _NO_LIMIT else None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._pool.close()
            self._pool = self._build(seed % (_NO_LIMIT - self.num_envs))  # Each lane adds its number.
        with warnings.catch_warnings(action="ignore"):
            obs, info = self._pool.reset()
        return obs, _with_mask(info)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self._pool.step(actions)
        return obs, reward, terminated, truncated, _with_mask(info)

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.close()

    def _build(self, seed: int) -> Any:
        return self._envpool.make(self._name, "gymnasium", seed=seed, **self._settings)

    def _require_known(self, config: EnvConfig) -> None:
        if self._name not in (names := self._envpool.list_all_envs()):
            hint = "".join(
                f"; did you mean {ENVPOOL}{name}?" for name in difflib.get_close_matches(self._name, names, 1)
            )
            raise ConfigError("env.id", f"EnvPool has no task {self._name}{hint}")
        known = self._envpool.make_spec(self._name).config._fields
        for key in config.kwargs:
            if key in _SET_BY_RLRUN:
                raise ConfigError(f"env.kwargs.{key}", f"is set by rlrun; see {_SET_BY_RLRUN[key]}")
            if key not in known:
                raise ConfigError(f"env.kwargs.{key}", f"is no setting of {self._name}, which has {', '.join(known)}")


def _with_mask(info: dict[str, Any]) -> dict[str, Any]:
    if "legal_action_mask" in info:
        info[MASK_KEY] = info.pop("legal_action_mask")
    return info


def _corrected(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Drops MiniGrid's mission, which is text. A lower bound of the smallest positive float means none."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({name: _corrected(part) for name, part in space.items() if name != "mission"})
    if isinstance(space, spaces.Box) and space.dtype is not None and space.dtype.kind == "f":
        low = np.where(space.low == np.finfo(space.dtype).tiny, -np.inf, space.low).astype(space.dtype)
        return spaces.Box(low, space.high, dtype=space.dtype.type)
    return space
