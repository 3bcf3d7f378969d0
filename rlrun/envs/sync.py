"""`stepping: each`: a copy of a Gymnasium environment for each lane, stepped in turn."""

from typing import Any

from rlrun.envs.make import Env, make_env
from rlrun.envs.task import Task
from rlrun.envs.vector_env import CopyPerLaneEnv, VectorEnvSetup
from rlrun.errors import RunError, blaming, raised_by
from rlrun.records import Array
from rlrun.spaces.actions import MASK_KEY, mask_in

Rows = tuple[Array, Array | None]  # where one lane's observation and mask go


class SyncVectorEnv(CopyPerLaneEnv):
    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        self._envs = [make_env(task.config, setup.render_mode) for _ in range(self.count)]
        self._write_obs, self._decode = task.spec.observation.writer(), task.spec.action.decode
        self._rows = self._views(self.rollout.obs, self.rollout.legal)
        self._final_rows = self._views(self.rollout.final_obs, self.rollout.final_legal)

    def restart(self, episodes: dict[int, int]) -> None:
        for lane, episode in episodes.items():
            self._reset(lane, episode, self._rows[0][lane])

    def step(self, t: int) -> None:
        rollout, rows = self.rollout, self._rows[t + 1]
        for lane, env in enumerate(self._envs):
            obs, reward, terminated, truncated, info = self._step(lane, env, rollout.action.item(t, lane, 0))
            rollout.episode_step[t, lane] = self._episode_steps[lane]
            rollout.reward[t, lane, 0] = reward
            rollout.terminal[t, lane, 0] = terminated
            rollout.episode_end[t, lane] = ended = terminated or truncated
            if not ended:
                self._observe(lane, obs, info, rows[lane])
                continue
            rollout.success[t, lane] = -1 if (success := info.get("is_success")) is None else bool(success)
            self._observe(lane, obs, info, self._final_rows[t][lane], needs_mask=not terminated)
            if self.before_reset:
                self.before_reset()
            self._reset(lane, self._episodes[lane] + 1, rows[lane])

    def replay_action(self, lane: int, action: Array) -> bool:
        obs, _, terminated, truncated, info = self._step(lane, self._envs[lane], action.item())
        if terminated or truncated:
            return False
        self._observe(lane, obs, info, self._rows[0][lane])
        return True

    def render(self) -> Any:
        with blaming(f"{self.task.config.name}'s render"):
            return self._envs[0].render()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _reset(self, lane: int, episode: int, rows: Rows) -> None:
        self._episodes[lane], self._episode_steps[lane] = episode, 0
        try:
            obs, info = self._envs[lane].reset(seed=self._seed_for(lane, episode))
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
        obs_row, mask_row = rows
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

    def _views(self, obs: Array, legal: Array | None) -> list[list[Rows]]:
        return [
            [(obs[row, lane, 0], None if legal is None else legal[row, lane, 0]) for lane in range(self.count)]
            for row in range(len(obs))
        ]
