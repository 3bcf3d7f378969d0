"""What the adapters for teams and for turn-based games share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from rlrun.config.schema import EnvConfig
from rlrun.envs.conventions import call_env
from rlrun.envs.making.make import listed_render_modes, set_render_mode
from rlrun.envs.reading.spaces import box_bounds, member_of, text_notices
from rlrun.envs.reading.statistics import may_keep_statistics
from rlrun.envs.task import Task
from rlrun.errors import ConfigError
from rlrun.spaces.task import Member, TaskSpec


class Adapter(ABC):
    """Wraps one copy of an environment with several agents, `env`. The agents have a fixed order."""

    env: Any
    is_stock = False

    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        self.config = config
        self.render_mode = render_mode
        self.step_limit = config.max_episode_steps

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

    def task(self, spec: TaskSpec, members: list[Member], refusals: tuple[ConfigError, ...]) -> Task:
        """Describes the environment. `members` are the agents before any padding."""
        spaces = self.observation_spaces()
        is_alike = len({member.observation for member in members}) == 1
        return Task(
            self.config,
            spec,
            self.step_limit,
            render_modes=self.render_modes(),
            render_fps=self.metadata().get("render_fps"),
            is_stock=self.is_stock,
            may_keep_statistics=may_keep_statistics(self.env),
            notices=tuple(dict.fromkeys(notice for space in spaces for notice in text_notices(space))),
            refusals=refusals,
            bounds=box_bounds(spaces) if is_alike else {},
        )


class PettingZooAdapter(Adapter):
    """What PettingZoo's two APIs share: agents have names, and the spaces are looked up by those."""

    def _take_env(self, env: Any, base_class: str) -> None:
        self.env = env
        self._names = list(getattr(env, "possible_agents", ()))
        if not self._names:
            problem = f"{self.config.name} has no possible_agents, which {base_class} must list"
            raise ConfigError(self.config.name_key, problem)
        if self.render_mode:
            self.set_render_mode(self.render_mode)

    def members(self) -> list[Member]:
        return [
            member_of(name, sees, call_env("action_space", self.env.action_space, name), self.config)
            for name, sees in zip(self._names, self.observation_spaces(), strict=True)
        ]

    def agent_key(self, agent: int) -> Any:
        return self._names[agent]

    def observation_spaces(self) -> list[Any]:
        return [call_env("observation_space", self.env.observation_space, name) for name in self._names]
