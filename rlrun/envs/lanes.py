"""Copies of an environment that are stepped together and write into one `Steps` record."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from rlrun.envs.task import Task
from rlrun.records import Array, Steps


class Lanes(ABC):
    """`stream` names the family of episodes, so that training and evaluation never share one."""

    def __init__(self, task: Task, ticks: int, seed: int, stream: str) -> None:
        self.task, self.count, self._seed, self._stream = task, task.config.num_envs, seed, stream
        spec, observation = task.spec, task.spec.observation
        mask_width = spec.action.count if spec.masked else None
        self.steps = Steps.empty(ticks, self.count, spec.agents, observation.width, observation.dtype, mask_width)
        self.before_reset: Callable[[], None] | None = None  # the only moment when a last frame can be drawn

    @abstractmethod
    def restart(self, episodes: dict[int, int]) -> None:
        """Begin the numbered episode in each of these lanes, and write what it shows into row 0."""

    @abstractmethod
    def step(self, tick: int) -> None:
        """Take `steps.action[tick]` in every lane, and fill in the rest of that tick."""

    def render(self) -> Any:
        """Lane 0's frame, for lanes that were opened with a render mode."""
        raise NotImplementedError(f"{type(self).__name__} is for training alone")

    @abstractmethod
    def close(self) -> None: ...


class RetraceableLanes(Lanes):
    """Lanes in which an episode follows from its number and its actions, so that a resumed run can rebuild it."""

    @abstractmethod
    def retrace(self, lane: int, action: Array) -> bool:
        """Step one lane, and write what it shows into row 0. False if that ended its episode."""
