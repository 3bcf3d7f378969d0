"""Copies of an environment that are stepped together and write into one `Rollout` record."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from rlrun.envs.task import Task
from rlrun.records import Array, Rollout
from rlrun.seeds import episode_seed


class VectorEnvSetup(NamedTuple):
    """Where a set of lanes writes, and which episodes it plays."""

    rollout: Rollout
    seed: int
    stream: str  # names the family of episodes, so that training and evaluation never share one
    first_lane: int = 0  # in a worker: the run's number for lane 0
    render_mode: str | None = None


class VectorEnv(ABC):
    can_replay_actions = False  # an episode follows from its number and its actions, so a resumed run can rebuild it

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        self.task, self.rollout, self.count, self._setup = task, setup.rollout, setup.rollout.action.shape[1], setup
        self.before_reset: Callable[[], None] | None = None  # the only moment when a last frame can be drawn
        self.stage: int | None = None  # what an environment with a curriculum is told, if not its episode's number

    @abstractmethod
    def restart(self, episodes: dict[int, int]) -> None:
        """Begin the numbered episode in each of these lanes, and write what it shows into row 0."""

    @abstractmethod
    def step(self, t: int) -> None:
        """Take `steps.action[time step]` in every lane, and fill in the rest of that time step."""

    def replay_action(self, lane: int, action: Array) -> bool:
        """Step one lane, and write what it shows into row 0. False if that ended its episode."""
        raise NotImplementedError(f"{type(self).__name__} cannot step one lane alone")

    def render(self) -> Any:
        """Lane 0's frame, for lanes that were opened with a render mode."""
        raise NotImplementedError(f"{type(self).__name__} is for training alone")

    @abstractmethod
    def close(self) -> None: ...

    def _seed_for(self, lane: int, episode: int) -> int:
        return episode_seed(self._setup.seed, self._setup.stream, self._setup.first_lane + lane, episode)


class CopyPerLaneEnv(VectorEnv):
    """Lanes with a copy of the environment each."""

    can_replay_actions = True

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        self._episodes, self._episode_steps = [0] * self.count, [0] * self.count

    def _where(self, lane: int) -> str:
        moment = f"step {self._episode_steps[lane]} of episode {self._episodes[lane]}"
        return f"{self.task.config.name}, lane {self._setup.first_lane + lane}, {moment}"
