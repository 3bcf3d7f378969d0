"""`stepping: native`: the environment's own vector form steps all lanes in one call."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from rlrun.envs.info import info_numbers
from rlrun.envs.making.make import registry_errors
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.errors import ConfigError, RunError, blaming
from rlrun.records import Array
from rlrun.spaces.actions import MASK_KEY, mask_in


class NativeVectorEnv(VectorEnv):
    """A vector form spends the step after an episode's end on the reset, so that step has an `episode_step` of 0."""

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        config, spec = task.config, task.spec
        if not task.has_vector_form:
            raise ConfigError("env.stepping", f"{config.name} has no vector form of its own; use `each`")
        limit: dict[str, Any] = {"max_episode_steps": config.max_episode_steps} if config.max_episode_steps else {}
        kwargs = deepcopy(config.kwargs) | limit
        with registry_errors(config):
            self._env = task.copies.add(
                lambda _: gym.make_vec(config.name, self.count, "vector_entry_point", **kwargs)
            ).env
        mode = self._env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        if AutoresetMode(getattr(self._env, "autoreset_mode", mode)) != AutoresetMode.NEXT_STEP:
            raise ConfigError("env.stepping", f"`native` needs next-step autoreset, and {config.name} has another")
        if task.mask_source:
            raise ConfigError("env.stepping", "`native` reads a mask from `action_mask` alone; use `each`")
        indices = range(0 if spec.action.branched else spec.action.count)
        self._actions = np.array([spec.action.decode(index) for index in indices])
        self._write_obs = spec.observation.writer()
        first = spec.observation.parts[0]
        is_plain_array = not (first.path or first.sizes or spec.masked) and first.stored_as == spec.observation.dtype
        self._batch_shape = (self.count, *first.shape) if is_plain_array else None
        self._episode_steps = np.zeros(self.count, np.int64)
        self._ended = np.zeros(self.count, bool)

    def restart(self, episodes: dict[int, int]) -> None:
        assert len(episodes) == self.count, "a vector form resets all of its lanes at once"
        with blaming(f"{self.task.config.name}'s reset"):
            obs, info = self._env.reset(seed=self._seed_for(0, sum(episodes.values())))
        self._episode_steps[:] = 0
        self._ended[:] = False
        self._observe(0, obs, info)

    def step(self, t: int) -> None:
        rollout, episode_steps, ended = self.rollout, self._episode_steps, self._ended
        with blaming(f"{self.task.config.name}'s step"):
            obs, reward, terminated, truncated, info = self._env.step(self._decoded(rollout.action[t]))
        episode_steps += 1
        episode_steps[ended] = 0
        np.logical_or(terminated, truncated, out=ended)
        if self.task.config.limit_is_truncation:
            terminated = np.logical_and(terminated, episode_steps != self.task.step_limit)
        rollout.episode_step[t] = episode_steps
        rollout.episode_end[t] = ended
        rollout.reward[t, :, 0] = reward
        rollout.terminal[t, :, 0] = terminated
        success = info.get("is_success")
        rollout.success[t, :, 0] = (
            -1 if success is None else np.where(info.get("_is_success", True), success, np.int8(-1))
        )
        if rollout.info is not None:
            for lane in np.flatnonzero(ended).tolist():
                where = f"{self.task.config.name}, lane {lane}, step {episode_steps[lane]}"
                rollout.info[t, lane] = info_numbers([self._info_of_lane(info, lane)], self.task, where)
        self._observe(t + 1, obs, info)
        rollout.final_obs[t] = rollout.obs[t + 1]
        if rollout.legal is not None and rollout.final_legal is not None:
            rollout.final_legal[t] = rollout.legal[t + 1]
            rollout.legal[t + 1, ended] = True  # The step that resets a lane ignores its action.

    def _info_of_lane(self, info: dict[str, Any], lane: int) -> dict[str, Any]:
        """Picks one lane's values from the arrays of `info`. An entry `_KEY` marks the lanes that have a value."""
        keys = (key for key in self.task.info_keys if key in info and (f"_{key}" not in info or info[f"_{key}"][lane]))
        return {key: info[key][lane] if np.ndim(info[key]) else info[key] for key in keys}

    def _decoded(self, stored: Array) -> Array:
        action = self.task.spec.action
        return np.array(list(map(action.decode, stored))) if action.branched else self._actions[stored[:, 0]]

    def _fits(self, dtype: np.dtype[Any]) -> bool:
        """Whether values of this dtype can be stored without a check of each."""
        return self.rollout.obs.dtype.kind == "f" or dtype == self.rollout.obs.dtype

    def _observe(self, row: int, obs: Any, info: dict[str, Any]) -> None:
        rollout = self.rollout
        if isinstance(obs, np.ndarray) and obs.shape == self._batch_shape and self._fits(obs.dtype):
            rollout.obs[row, :, 0] = obs.reshape(self.count, -1)
            return
        lane = 0
        try:
            for lane, one in zip(range(self.count), iterate(self._env.observation_space, obs), strict=True):
                self._write_obs(one, rollout.obs[row, lane, 0])
                if rollout.legal is not None:
                    mask = info[MASK_KEY][lane] if MASK_KEY in info else mask_in(one)
                    self.task.spec.action.write_mask(mask, rollout.legal[row, lane, 0])
        except (TypeError, ValueError) as error:
            raise RunError(f"{self.task.config.name}, lane {lane}, step {self._episode_steps[lane]}: {error}") from None
