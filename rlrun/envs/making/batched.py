"""Simulators that step many copies in one call: a factory's Gymnasium `VectorEnv`, and one lane of it as an `Env`."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from rlrun.spaces.actions import MASK_KEY, mask_in


def autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    """The attribute comes first, since several vector environments may share one `metadata`."""
    stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated))


def of_lane(batched: Any, lane: int) -> Any:
    if isinstance(batched, Mapping):
        return {key: of_lane(value, lane) for key, value in batched.items()}
    return tuple(of_lane(value, lane) for value in batched) if isinstance(batched, tuple) else batched[lane]


def info_of_lane(info: Any, lane: int) -> dict[str, Any]:
    """Picks one lane's values from the arrays of an info. An entry `_KEY` marks the lanes that have a value."""
    if not isinstance(info, Mapping):
        return dict(info[lane] or {})
    own = {}
    for key, value in info.items():
        is_mark = str(key).startswith("_") and key[1:] in info
        if not is_mark and (f"_{key}" not in info or info[f"_{key}"][lane]):
            has_lanes = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim)
            own[key] = info_of_lane(value, lane) if isinstance(value, Mapping) else value[lane] if has_lanes else value
    return own


def last_of_episode(info: Mapping[str, Any], lane: int) -> tuple[Any, dict[str, Any]]:
    """Under same-step autoreset, gives the last observation and info of the episode that has just ended."""
    if "final_obs" not in info:
        raise ValueError("an episode ended under same-step autoreset, and the info has no final_obs")
    return of_lane(info["final_obs"], lane), info_of_lane(info.get("final_info", {}), lane)


class OneLane(gym.Env[Any, Any]):
    """Lane 0 of the vector environment `env`, for evaluation and checks. Any other lanes play along, unseen."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env = env
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.metadata = dict(env.metadata)
        self._mode = autoreset_mode(env)
        self._masks: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed)
        self._masks = info.get(MASK_KEY, mask_in(obs))
        return of_lane(obs, 0), info_of_lane(info, 0)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(self._with_other_lanes(action))
        self._masks = info.get(MASK_KEY, mask_in(obs))
        ended = np.logical_or(terminated, truncated)
        is_replaced = ended[0] and self._mode == AutoresetMode.SAME_STEP
        own_obs, own_info = last_of_episode(info, 0) if is_replaced else (of_lane(obs, 0), info_of_lane(info, 0))
        outcome = (own_obs, reward[0].item(), bool(terminated[0]), bool(truncated[0]), own_info)
        if self._mode == AutoresetMode.DISABLED and ended.any() and not ended[0]:
            outcome = deepcopy(outcome)
            obs, info = self.env.reset(options={"reset_mask": ended})
            if self._masks is not None:
                self._masks = np.where(ended[:, None], info.get(MASK_KEY, mask_in(obs)), self._masks)
        return outcome

    def render(self) -> Any:
        frames = self.env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.env.close()

    def _with_other_lanes(self, action: Any) -> Any:
        """The other lanes take the same action, or their first legal one."""
        space, lanes = self.action_space, self.env.num_envs
        actions = [action] * lanes
        if self._masks is not None and isinstance(space, spaces.Discrete):
            actions[1:] = np.argmax(self._masks, axis=1)[1:] + space.start
        batch: Any = create_empty_array(space, lanes)
        return concatenate(space, actions, batch)
