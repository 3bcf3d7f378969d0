"""Experience for several sides: one source plays the episodes, and fills a replay for each side."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlrun.acting.actor import Actor
from rlrun.config.schema import Config
from rlrun.envs.task import require_same_spaces
from rlrun.envs.teams.side_view import SideView
from rlrun.envs.vector_env import VectorEnv
from rlrun.records import Array, Listener, Rollout, StateDict
from rlrun.records.state import SideState
from rlrun.replay.buffer import LiveReplay
from rlrun.spaces.task import TaskSpec
from rlrun.training.sources.adders import Adder
from rlrun.training.sources.env import EnvSource
from rlrun.training.sources.source import Source, no_seconds


class SideSource(Source):
    """One side's experience, as its learner and its scaling see it. It saves that side's replay."""

    def __init__(self, config: Config, view: SideView) -> None:
        self.view = view
        self.adder = Adder(config, view, view.rollout)
        self.spec = view.task.spec
        self.replay: LiveReplay = self.adder.replay
        # The episodes, their rewards and their time are kept by the `SidesSource`.
        self.seconds = no_seconds()
        self.reward_extremes = np.zeros((2, 2, 0))
        self.calls = []
        self.is_adding = False
        self.is_exact = True
        self._saves_replay = config.checkpoint.replay

    def scale_rewards(self, unit: float) -> None:
        self.replay.sampling.reward_factor[()] = 1 / unit

    def require_fitting(self, trained: TaskSpec, key: str) -> None:
        require_same_spaces(self.view.task, trained, key)

    def state_dict(self) -> SideState:
        return {"task": None, "replay": self.replay.state_dict() if self._saves_replay else None}

    def load_state_dict(self, state: SideState, listener: Listener) -> None:
        if state["replay"] is not None:
            self.replay.load_state_dict(state["replay"])


class SidesAdder(Adder):
    """Hands each side's part of a rollout to that side's adder. `replay` is the first side's."""

    def __init__(self, envs: VectorEnv, sides: list[tuple[SideSource, Actor]]) -> None:
        self.spec = envs.task.spec
        self.replay = sides[0][0].replay
        self._sides = sides
        self._prepared: list[Rollout] = []

    @property
    def shaping_has_drawn(self) -> bool:
        return any(side.adder.shaping_has_drawn for side, _ in self._sides)

    def prepare(self, rollout: Rollout, carries: Array | None) -> tuple[Rollout, Rollout, Array]:
        length = len(rollout.action)
        self._prepared = [side.adder.prepare(actor.first(length), None)[0] for side, actor in self._sides]
        return rollout, rollout, np.concatenate([own.reward for own in self._prepared], axis=2)

    def add(self, transitions: Rollout, carries: Array | None) -> None:
        for (side, actor), own in zip(self._sides, self._prepared, strict=True):
            side.adder.add(own, actor.carries)

    def begin_episodes(self, restarted: list[int], lanes: list[int]) -> None:
        for side, _ in self._sides:
            side.adder.begin_episodes(restarted, lanes)


class SidesSource(EnvSource):
    """Plays for all sides. Load each `SideSource` first, since those hold the replays."""

    def __init__(
        self, config: Config, actor: Actor, sides: list[tuple[SideSource, Actor]], wait: Callable[[], None] | None
    ) -> None:
        super().__init__(config, actor, SidesAdder(actor.envs, sides), None, wait)
        for side, _ in sides:
            side.seconds = self.seconds

    def _replay_state(self) -> StateDict:
        return {}

    def _load_replay(self, state: Any) -> None:
        """The sides have done that."""
