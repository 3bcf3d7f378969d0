"""One side's part of a rollout in which several sides learn."""

import numpy as np

from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.records import Array, Rollout

_Copies = list[tuple[Array, Array]]
"""Pairs of views: where to copy to, and from."""


class SideView(VectorEnv):
    """Has the rollout that the side would have if it learned alone, so that its actor and its adder are a team's.

    It steps nothing. Call `send` before `whole` steps, and `step` after that. `agents` is the side's span in `whole`.
    """

    def __init__(self, task: Task, whole: VectorEnv, agents: slice) -> None:
        spec, joint = task.spec, whole.rollout
        length, lanes = joint.episode_end.shape
        widths = (spec.action.count, 0, len(spec.action.branches))
        own = Rollout.empty(length, lanes, spec.agents, spec.observation.width, spec.observation.dtype, *widths)
        own = own.with_absences()._replace(episode_end=joint.episode_end, episode_step=joint.episode_step)
        if spec.state_width:
            own = own._replace(global_state=joint.global_state, final_global_state=joint.final_global_state)
        super().__init__(task, VectorEnvSetup(own, 0, ""))
        self._whole = whole
        self.agents = agents
        self._first = self._observed("", 0)
        self._outcomes = [self._observed("", t + 1) + self._paid(t) for t in range(length)]
        self._finals = [self._observed("final_", t) for t in range(length)]
        columns = joint.action.reshape(length, lanes, whole.task.spec.agents, -1)[:, :, agents, : widths[2]]
        self._actions = list(zip(columns, own.action.reshape(columns.shape), strict=True))

    def restart(self, episodes: dict[int, int]) -> None:
        """Takes the first row of all lanes, after `whole` has restarted some or rebuilt their episodes."""
        _copy(self._first)

    def send(self, t: int) -> None:
        np.copyto(*self._actions[t])

    def step(self, t: int) -> None:
        _copy(self._outcomes[t])
        if np.count_nonzero(self.rollout.episode_end[t]):
            _copy(self._finals[t])

    def _views(self, name: str, row: int) -> tuple[Array, Array]:
        return getattr(self.rollout, name)[row], getattr(self._whole.rollout, name)[row, :, self.agents]

    def _observed(self, prefix: str, row: int) -> _Copies:
        obs, joint_obs = self._views(f"{prefix}obs", row)
        legal, joint_legal = self._views(f"{prefix}legal", row)
        branches = zip(self.task.spec.action.branches, self._whole.task.spec.action.branches, strict=False)
        masks = [(legal[..., own], joint_legal[..., joint][..., : own.stop - own.start]) for own, joint in branches]
        return [(obs, joint_obs[..., : obs.shape[-1]]), self._views(f"{prefix}alive", row), *masks]

    def _paid(self, t: int) -> _Copies:
        names = ("reward", "terminal", "success", "reward_weight")
        return [self._views(name, t) for name in names if getattr(self.rollout, name) is not None]


def _copy(pairs: _Copies) -> None:
    for target, source in pairs:
        target[...] = source
