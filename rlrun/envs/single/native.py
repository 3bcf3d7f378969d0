"""`stepping: native`: the environment's own vector form steps all lanes in one call."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rlrun.envs.info import info_numbers
from rlrun.envs.making.batched import autoreset_mode, info_of_lane, last_of_episode, of_lane
from rlrun.envs.making.make import make_vector_form, vector_form_takes_limit
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup, success_of
from rlrun.errors import USER_FAULTS, ConfigError, RunError, blaming, raised_by
from rlrun.records import Array
from rlrun.spaces.actions import MASK_KEY, mask_in


class NativeVectorEnv(VectorEnv):
    """Under next-step autoreset, the step after an episode's end is the reset, and has an `episode_step` of 0."""

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        config, spec = task.config, task.spec
        if not task.has_vector_form:
            raise ConfigError("env.stepping", f"{config.name} has no vector form of its own; use `each`")
        if any(part.rows and part.rows.form != "box" for part in spec.observation.parts):
            raise ConfigError("env.stepping", "`native` cannot read a Sequence; use `each`, or a Box in network.sets")
        if task.mask_source:
            raise ConfigError("env.stepping", "`native` reads a mask from `action_mask` alone; use `each`")
        self._env = task.copies.add(lambda _: make_vector_form(config, self.count)).env
        if self._env.num_envs != self.count:
            remedy = f"set {self._env.num_envs}, or give the factory a `num_envs` parameter"
            raise ConfigError("env.num_envs", f"is {self.count}, and {config.name} has {self._env.num_envs}; {remedy}")
        self._mode = autoreset_mode(self._env)
        self._own_limit = None if vector_form_takes_limit(config) else config.max_episode_steps
        resets_some = isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        if self._own_limit and not (resets_some or self._mode == AutoresetMode.DISABLED):
            problem = f"cannot cut one lane of {config.name} short; give the factory a `max_episode_steps` parameter"
            raise ConfigError("env.max_episode_steps", problem)
        self._decode = spec.action.batch_decoder()
        self._pickable = spec.observation.pickable
        self._write_obs = spec.observation.writer()
        self._write_all = spec.observation.batch_writer()
        self._episode_steps = np.zeros(self.count, np.int64)
        self._resetting: list[int] = []  # the lanes whose next step is a reset

    def restart(self, episodes: dict[int, int]) -> None:
        assert len(episodes) == self.count, "a vector form resets all of its lanes at once"
        with blaming(f"{self.task.config.name}'s reset"):
            obs, info = self._env.reset(seed=self._seed_for(0, sum(episodes.values())))
        self._episode_steps[:] = 0
        self._resetting = []
        self._observe(0, obs, info)

    def step(self, t: int) -> None:
        rollout, episode_steps = self.rollout, self._episode_steps
        try:
            obs, reward, terminated, truncated, info = self._env.step(self._decoded(rollout.action[t]))
        except USER_FAULTS as error:
            raise raised_by(f"{self.task.config.name}'s step", error) from error
        episode_steps += 1
        if self._resetting:
            episode_steps[self._resetting] = 0
            self._resetting = []
        ended = np.logical_or(terminated, truncated, out=rollout.episode_end[t])
        cut = (episode_steps >= self._own_limit) & ~ended if self._own_limit else None
        if cut is not None:
            ended |= cut
        if self.task.config.limit_is_truncation:
            terminated = np.logical_and(terminated, episode_steps != self.task.step_limit)
        rollout.episode_step[t] = episode_steps
        rollout.reward[t, :, 0] = reward
        rollout.terminal[t, :, 0] = terminated
        self._observe(t + 1, obs, info)
        if lanes := ended.nonzero()[0].tolist():
            self._end_episodes(t, lanes, info, cut)

    def _end_episodes(self, t: int, lanes: list[int], info: Mapping[str, Any], cut: Array | None) -> None:
        """Row `t + 1` holds what the step returned. `cut` marks the lanes that only rlrun's step limit has ended."""
        rollout = self.rollout
        rollout.final_obs[t] = rollout.obs[t + 1]
        if rollout.legal is not None and rollout.final_legal is not None:
            rollout.final_legal[t] = rollout.legal[t + 1]
        to_reset = []
        reads_info = rollout.info is not None or "is_success" in info
        rollout.success[t] = -1
        for lane in lanes:
            if self._mode == AutoresetMode.DISABLED or (cut is not None and cut[lane]):
                to_reset.append(lane)
            elif self._mode == AutoresetMode.SAME_STEP:
                self._keep_last(t, lane, info)
                continue
            else:
                self._resetting.append(lane)
            if reads_info:
                self._record_info(t, lane, info_of_lane(info, lane))
        self._episode_steps[lanes] = 0
        if rollout.legal is not None:
            rollout.legal[t + 1, self._resetting] = True  # The step that resets a lane ignores its action.
        if to_reset:
            with blaming(f"{self.task.config.name}'s reset"):
                obs, info = self._env.reset(options={"reset_mask": np.isin(np.arange(self.count), to_reset)})
            self._observe_each(t + 1, obs, info, to_reset)

    def _keep_last(self, t: int, lane: int, info: Mapping[str, Any]) -> None:
        rollout = self.rollout
        try:
            obs, last_info = last_of_episode(info, lane)
            self._write_obs(obs, rollout.final_obs[t, lane, 0])
            if rollout.final_legal is not None and not rollout.terminal[t, lane, 0]:
                self._write_mask(obs, last_info, rollout.final_obs[t, lane, 0], rollout.final_legal[t, lane, 0])
        except (TypeError, ValueError) as error:
            raise RunError(f"{self._where(lane)}: {error}") from None
        self._record_info(t, lane, last_info)

    def _record_info(self, t: int, lane: int, info: Mapping[str, Any]) -> None:
        self.rollout.success[t, lane, 0] = success_of(info.get("is_success"), self._where(lane))
        if self.rollout.info is not None:
            self.rollout.info[t, lane] = info_numbers([info], self.task, self._where(lane))

    def _decoded(self, stored: Array) -> Any:
        action = self.task.spec.action
        return self._decode(stored if action.branched else stored[:, 0])

    def _observe(self, row: int, obs: Any, info: Mapping[str, Any]) -> None:
        """Copies whole arrays if they fit as they are. Else it goes lane by lane, which also words any error."""
        legal = self.rollout.legal
        is_written = self._write_all(obs, self.rollout.obs[row, :, 0])
        if is_written and legal is not None:
            masks = info.get(MASK_KEY, mask_in(obs))
            is_whole = isinstance(masks, np.ndarray) and np.all(info.get(f"_{MASK_KEY}", True))
            is_written = bool(is_whole and masks.shape == legal[row, :, 0].shape and not self.task.spec.action.shape)
            if is_written:
                legal[row, :, 0] = masks
        if not is_written:
            self._observe_each(row, obs, info, list(range(self.count)))

    def _observe_each(self, row: int, obs: Any, info: Mapping[str, Any], lanes: list[int]) -> None:
        rollout = self.rollout
        for lane in lanes:
            try:
                self._write_obs(own := of_lane(obs, lane), rollout.obs[row, lane, 0])
                is_over = row and rollout.terminal[row - 1, lane, 0] and self._episode_steps[lane]
                if rollout.legal is not None and not (is_over and self._mode != AutoresetMode.SAME_STEP):
                    self._write_mask(
                        own, info_of_lane(info, lane), rollout.obs[row, lane, 0], rollout.legal[row, lane, 0]
                    )
            except (LookupError, TypeError, ValueError) as error:
                raise RunError(f"{self._where(lane)}: {error}") from None

    def _write_mask(self, obs: Any, info: Mapping[str, Any], stored: Array, row: Array) -> None:
        spec = self.task.spec
        if not spec.needs_mask():
            row[...] = True
        elif (mask := info.get(MASK_KEY, mask_in(obs))) is None:
            raise ValueError("there is no action_mask, and the first reset() gave one")
        else:
            spec.action.write_mask(mask, row)
        if self._pickable:
            row &= stored[self._pickable] != 0

    def _where(self, lane: int) -> str:
        return f"{self.task.config.name}, lane {lane}, step {self._episode_steps[lane]}"
