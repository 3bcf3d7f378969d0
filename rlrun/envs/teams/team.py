"""One copy of a team's environment, as every adapter presents it. Lists have an entry for each agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rlrun.config.schema import EnvConfig
from rlrun.errors import raised_by
from rlrun.records import Array
from rlrun.spaces.task import Member


class ConventionError(ValueError):
    """The environment broke its convention."""

    def __init__(self, field: str, came: str, expected: str) -> None:
        super().__init__(f"{field}: got {came}, and expected {expected}")


class TeamObservation(NamedTuple):
    obs: list[Any]  # None for an agent that is not there; one that has just left is shown once more
    masks: list[Any]  # None where there is no mask
    alive: list[bool]  # who acts next


class Outcome(NamedTuple):
    """Who acted and is neither alive nor terminal was cut off."""

    seen: TeamObservation
    rewards: list[float]
    terminal: list[bool]
    ended: bool
    success: Any


class Team(ABC):
    env: Any

    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        self.config, self.render_mode, self.step_limit = config, render_mode, config.max_episode_steps

    @abstractmethod
    def members(self) -> list[Member]:
        """Known after the first reset."""

    @abstractmethod
    def reset(self, seed: int, episode: int) -> TeamObservation: ...

    @abstractmethod
    def step(self, actions: list[Any]) -> Outcome:
        """`actions` are the environment's own, and None for an agent that is not alive."""

    def state(self) -> Any:
        """The global state as the environment gives it, or None."""
        state = self._find("state")
        try:
            return state() if callable(state) else None
        except NotImplementedError:
            return None

    def render_modes(self) -> tuple[str, ...] | None:
        return tuple(self.metadata().get("render_modes", ()))

    def metadata(self) -> Mapping[str, Any]:
        return getattr(self.env, "metadata", None) or {}

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _find(self, name: str) -> Any:
        return getattr(self.env, name, None)


def call_user_code(name: str, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call into the user's code, and blame it for what it raises."""
    try:
        return method(*args, **kwargs)
    except Exception as error:
        raise raised_by(name, error) from error


def described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return repr(value) if value is None or np.isscalar(value) else f"a {type(value).__name__}"


def unpacked(result: Any, call: str, *fields: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != len(fields):
        raise ConventionError(f"the result of {call}()", described(result), f"({', '.join(fields)})")
    return result


def numbers(field: str, value: Any, agents: int, or_one: bool = False) -> Array:
    """`[agents]` as float64. With `or_one`, a single value stands for everyone."""
    try:
        array = np.array(value, np.float64)
        if or_one and array.size == 1 and value is not None:
            return np.full(agents, array.item())
        if array.shape in ((agents,), (agents, 1)):
            return array.reshape(agents)
    except (TypeError, ValueError):
        pass
    raise ConventionError(field, described(value), f"{'one value, or ' * or_one}shape ({agents},) or ({agents}, 1)")


def flags(field: str, value: Any, agents: int, or_one: bool = False) -> list[bool]:
    values = [value] * agents if or_one and type(value) is bool else numbers(field, value, agents, or_one).tolist()
    if not {0, 1}.issuperset(values):
        raise ConventionError(field, str(values), "only 0 and 1")
    return [bool(flag) for flag in values]


def success_in(*infos: Any) -> Any:
    return next((info["is_success"] for info in infos if isinstance(info, Mapping) and "is_success" in info), None)
