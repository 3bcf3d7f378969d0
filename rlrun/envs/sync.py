"""`stepping: each`: a copy of a Gymnasium environment for each lane, stepped in turn."""

from functools import partial
from typing import Any

from rlrun.envs.make import Env, make_env
from rlrun.envs.task import Task
from rlrun.envs.vector_env import CopyPerLaneEnv, Rows, VectorEnvSetup
from rlrun.errors import RunError, raised_by
from rlrun.records import Array
from rlrun.spaces.actions import MASK_KEY, mask_in


class SyncVectorEnv(CopyPerLaneEnv):
    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup, partial(make_env, task.config))
        self._write_obs, self._decode = task.spec.observation.writer(), task.spec.action.decode

    def step(self, t: int) -> None:
        rollout, rows = self.rollout, self._rows[t + 1]
        for lane, env in enumerate(self._copies):
            obs, reward, terminated, truncated, info = self._step(lane, env, rollout.action.item(t, lane, 0))
            rollout.episode_step[t, lane] = self._episode_steps[lane]
            rollout.reward[t, lane, 0] = reward
            rollout.terminal[t, lane, 0] = terminated
            rollout.episode_end[t, lane] = ended = terminated or truncated
            if ended:
                self._observe(lane, obs, info, self._final_rows[t][lane], needs_mask=not terminated)
                self._end_episode(t, lane, info.get("is_success"))
            else:
                self._observe(lane, obs, info, rows[lane])

    def replay_action(self, lane: int, action: Array) -> bool:
        obs, _, terminated, truncated, info = self._step(lane, self._copies[lane], action.item())
        if terminated or truncated:
            return False
        self._observe(lane, obs, info, self._rows[0][lane])
        return True

    def _reset(self, lane: int, seed: int, rows: Rows) -> None:
        try:
            obs, info = self._copies[lane].reset(seed=seed)
        except Exception as error:
            raise raised_by(f"{self._where(lane)}: reset", error) from error
        self._observe(lane, obs, info, rows)

    def _step(self, lane: int, env: Env, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._episode_steps[lane] += 1
        try:
            outcome = env.step(self._decode(action))
        except Exception as error:
            raise raised_by(f"{self._where(lane)}: step", error) from error
        try:
            obs, reward, terminated, truncated, info = outcome
            return obs, float(reward), bool(terminated), bool(truncated), info
        except (TypeError, ValueError) as error:
            expected = "step() must return (observation, one reward, terminated, truncated, info)"
            raise RunError(f"{self._where(lane)}: {expected}: {error}") from None

    def _observe(self, lane: int, obs: Any, info: dict[str, Any], rows: Rows, needs_mask: bool = True) -> None:
        obs_row, mask_row, _, _ = rows
        try:
            self._write_obs(obs, obs_row)
            if mask_row is None:
                if MASK_KEY in info:
                    raise ValueError("info has an action_mask, and reset() gave none; give one there too")
            elif not needs_mask:
                mask_row[...] = True
            elif (mask := info.get(MASK_KEY)) is not None or (mask := mask_in(obs)) is not None:
                self.task.spec.action.write_mask(mask, mask_row)
            else:
                raise ValueError("there is no action_mask, and the first reset() gave one")
        except (TypeError, ValueError) as error:
            raise RunError(f"{self._where(lane)}: {error}") from None
