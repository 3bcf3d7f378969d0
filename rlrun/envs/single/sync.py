"""`stepping: each`: a copy of a Gymnasium environment for each lane, stepped in turn."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from rlrun.envs.making.copies import Copy
from rlrun.envs.task import Task
from rlrun.envs.vector_env import CopyPerLaneEnv, LaneRows, VectorEnvSetup
from rlrun.errors import USER_FAULTS, RunError, raised_by
from rlrun.records import Array
from rlrun.spaces.actions import MASK_KEY, Action, mask_in

_STEP_RESULT = "step() must return (observation, one reward, terminated, truncated, info)"


class SyncVectorEnv(CopyPerLaneEnv):
    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        self._write_obs = task.spec.observation.writer()
        self._decode = task.spec.action.decoder(int if task.is_stock else Action)
        self._has_masks = task.spec.needs_mask()
        self._pickable = task.spec.observation.pickable
        self._columns = self._columns_of_one_agent()

    def step(self, t: int) -> None:
        rollout = self.rollout
        rows = self._rows[t + 1]
        actions, episode_steps, rewards, terminals, ends = self._columns[t]
        for lane, copy in enumerate(self._copies):
            obs, rewards[lane], terminated, truncated, info = self._step(lane, copy, actions[lane])
            episode_steps[lane] = self._episode_steps[lane]
            terminals[lane] = terminated
            ends[lane] = ended = terminated or truncated
            if not ended:
                self._observe(lane, obs, info, rows[lane])
                continue
            if obs is None and terminated:  # No target depends on it, and shaping needs a valid one.
                rollout.final_obs[t, lane] = rollout.obs[t, lane]
            else:
                self._observe(lane, obs, info, self._final_rows[t][lane], needs_mask=not terminated)
            self._record_info(t, lane, info)
            self._end_episode(t, lane)

    def replay_action(self, lane: int, action: Array) -> bool:
        (own,) = self.task.spec.action.of_each_agent(action).tolist()
        obs, _, terminated, truncated, info = self._step(lane, self._copies[lane], own)
        if terminated or truncated:
            return False
        self._observe(lane, obs, info, self._rows[0][lane])
        return True

    def _reset(self, lane: int, seed: int, rows: LaneRows) -> None:
        copy = self._copies[lane]
        try:
            obs, info = copy.reset(partial(copy.env.reset, seed=seed), seed)
        except USER_FAULTS as error:
            raise raised_by(f"{self._where(lane)}: reset", error) from error
        self._observe(lane, obs, self._info(lane, info), rows)

    def _step(self, lane: int, copy: Copy, action: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        self._episode_steps[lane] += 1
        try:
            outcome = copy.step(self._decode(action))
        except USER_FAULTS as error:
            raise raised_by(f"{self._where(lane)}: step", error) from error
        try:
            obs, reward, terminated, truncated, info = outcome
            reward = float(reward.item() if type(reward) is np.ndarray else reward)
            info = info if type(info) is dict else self._info(lane, info)
            return obs, reward, bool(terminated), bool(truncated), info
        except (TypeError, ValueError) as error:
            raise RunError(f"{self._where(lane)}: {_STEP_RESULT}: {error}") from None

    def _info(self, lane: int, info: Any) -> Mapping[str, Any]:
        if isinstance(info, Mapping):
            return info
        if info is None or (isinstance(info, list | tuple | str) and not info):
            return {}
        raise RunError(f"{self._where(lane)}: the info is a {type(info).__name__}, and must be a dict or None")

    def _observe(self, lane: int, obs: Any, info: Mapping[str, Any], rows: LaneRows, needs_mask: bool = True) -> None:
        obs_row, mask_row, _, _ = rows
        try:
            self._write_obs(obs, obs_row)
            if not self._has_masks:
                if MASK_KEY in info and info[MASK_KEY] is not None:
                    raise ValueError("info has an action_mask, and reset() gave none; give one there too")
                if mask_row is not None:
                    mask_row[...] = True
            elif not needs_mask:
                mask_row[...] = True
            elif self._mask_readers:
                self.task.spec.action.write_mask(self._ask_for_mask(lane), mask_row)
            elif (mask := info.get(MASK_KEY)) is not None or (mask := mask_in(obs)) is not None:
                self.task.spec.action.write_mask(mask, mask_row)
            else:
                raise ValueError("there is no action_mask, and the first reset() gave one")
            if self._pickable and needs_mask:
                mask_row &= obs_row[self._pickable] != 0
        except (TypeError, ValueError) as error:
            raise RunError(f"{self._where(lane)}: {error}") from None

    def _ask_for_mask(self, lane: int) -> Any:
        if (mask := self._located(self._sought_mask, lane)) is None:
            raise ValueError("there is no action mask, and the first reset() gave one")
        return mask
