"""The interface that each convention for teams is adapted to."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from rlrun.config.schema import EnvConfig
from rlrun.envs.make import listed_render_modes, set_render_mode
from rlrun.spaces.task import Member


class TeamObservation(NamedTuple):
    """What the agents see after a reset or a step. Each list is `[agents]`."""

    obs: list[Any]  # An absent agent has None. One that left in this step still has its last observation.
    masks: list[Any]  # An agent without an action mask has None.
    alive: list[bool]  # These agents act in the next step.


class TeamStep(NamedTuple):
    """The outcome of one step. An agent that acted and is now neither alive nor terminal was truncated."""

    next: TeamObservation
    rewards: list[float]
    terminal: list[bool]
    ended: bool  # The episode is over for the whole team.
    success: list[Any]  # Each agent has its `is_success`, or None.
    infos: Any = ()  # This is the step's one info, or a list of them.


class Team(ABC):
    """Adapts one copy of a multi-agent environment, `env`, so that `TeamVectorEnv` can step any convention.

    The agents have a fixed order, and every list has an entry for each of them, whether it is present or not.
    """

    env: Any

    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        self.config, self.render_mode, self.step_limit = config, render_mode, config.max_episode_steps

    @abstractmethod
    def members(self) -> list[Member]:
        """Return each agent's name and spaces. It is called after the first reset."""

    @abstractmethod
    def reset(self, seed: int, episode: int) -> TeamObservation:
        """Begin an episode. `episode` is its number, which a curriculum may use."""

    @abstractmethod
    def step(self, actions: list[Any]) -> TeamStep:
        """Take `actions`, `[agents]`, each in the environment's own form, or None for an agent that is not alive."""

    def state(self) -> Any:
        """Return the global state as the environment gives it, or None if it has none."""
        state = self._find("state")
        try:
            return state() if callable(state) else None
        except NotImplementedError:
            return None

    def observation_spaces(self) -> list[Any]:
        """Return each agent's Gymnasium space, or nothing if the convention has none."""
        return []

    def set_render_mode(self, mode: str) -> None:
        self.render_mode = mode
        set_render_mode(self.env, mode)

    def render_modes(self) -> tuple[str, ...] | None:
        """Return the modes that the environment lists, or None if they can only be found by trying."""
        return listed_render_modes(self.metadata())

    def metadata(self) -> Mapping[str, Any]:
        return getattr(self.env, "metadata", None) or {}

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _find(self, name: str) -> Any:
        return getattr(self.env, name, None)
