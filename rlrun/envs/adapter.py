"""What the adapters for teams and for turn-based games share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from rlrun.config.schema import EnvConfig
from rlrun.envs.making.make import listed_render_modes, set_render_mode
from rlrun.spaces.task import Member


class Adapter(ABC):
    """Wraps one copy of an environment with several agents, `env`. The agents have a fixed order."""

    env: Any

    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        self.config, self.render_mode, self.step_limit = config, render_mode, config.max_episode_steps

    @abstractmethod
    def members(self) -> list[Member]:
        """Return each agent's name and spaces. It is called after the first reset."""

    def agent_key(self, agent: int) -> Any:
        """Return what the environment calls the agent."""
        return agent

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
