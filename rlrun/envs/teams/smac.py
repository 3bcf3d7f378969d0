"""`api: smac`: the `MultiAgentEnv` of SMAC, PyMARL and EPyMARL. docs/teams.md defines it."""

import inspect
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from rlrun.config.references import load_reference
from rlrun.config.schema import EnvConfig
from rlrun.envs.conventions import ConventionError, Successes, call_env, described, flags
from rlrun.envs.making.make import call_factory, wrapped
from rlrun.envs.reading.spaces import is_image, require_few_actions
from rlrun.envs.teams.arrays import has_rows, part_of, require_rows
from rlrun.envs.teams.one_reward import OneRewardTeam
from rlrun.envs.teams.team import TeamObservation, TeamStep
from rlrun.errors import ConfigError
from rlrun.spaces.actions import ActionSpec
from rlrun.spaces.observations import ObservationSpec
from rlrun.spaces.task import Member

_STEP_FORMS = "(reward, terminated, info) or (obs, reward, terminated, truncated, info)"
# EPyMARL never seeds an episode, so the methods for it are often left broken.
_CANNOT_SEED = (TypeError, AttributeError, NotImplementedError)


class JointAction(np.ndarray):
    """One runner of EPyMARL passes an array and the other a tensor. This array has a tensor's usual conversions."""

    def cpu(self) -> Self:
        return self

    detach = long = cpu

    def to(self, *_: Any) -> Self:
        return self

    def numpy(self) -> Any:
        return np.asarray(self)


class SmacTeam(OneRewardTeam):
    """All agents act until the episode ends. A dead one has only its no-op, and goes on earning the team's reward."""

    state_method = "get_state"

    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        super().__init__(config, render_mode)
        if config.id:
            raise ConfigError("env.id", "a smac environment is named by a `factory`")
        self.env = wrapped(call_factory(_with_runners_arguments(config), render_mode), config)
        for name in ("reset", "step", "get_obs", "get_avail_actions"):
            if not hasattr(self.env, name):
                raise ConfigError("env.factory", f"{config.name} returned {described(self.env)}, which has no `{name}`")
        self.step_limit = min(filter(None, (config.max_episode_steps, self._episode_limit())), default=None)
        self._reset_takes_seed = _takes(self.env.reset, "seed")

    def members(self) -> list[Member]:
        require_few_actions(max(map(len, self._seen.masks)), "env.factory")
        return [
            Member(str(agent), ObservationSpec((part_of((), _as_read(obs)),)), ActionSpec((len(mask),), (0,)))
            for agent, (obs, mask) in enumerate(zip(self._seen.obs, self._seen.masks, strict=True))
        ]

    def reset(self, seed: int, episode: int) -> TeamObservation:
        call_env("seed", self._seed, seed)
        call_env("reset", self._reset, seed)
        obs = call_env("get_obs", self.env.get_obs)
        if not (has_rows(obs) and len(obs)):
            raise ConventionError("get_obs()", described(obs), "an observation for each agent")
        self._agents = len(obs)
        return self._observation(obs, is_over=False)

    def step(self, actions: list[Any]) -> TeamStep:
        agents = self._agents
        result = call_env("step", self.env.step, np.array(actions, np.int64).view(JointAction))
        if not (isinstance(result, tuple | list) and len(result) in (3, 5)):
            raise ConventionError("the result of step()", described(result), _STEP_FORMS)
        reward, terminated, truncated, info = result[1:] if len(result) == 5 else (*result[:2], False, result[2])
        if not isinstance(info := {} if info is None else info, Mapping):
            raise ConventionError("info", described(info), "a dict")
        has_terminated = all(flags("terminated", terminated, agents, True))
        is_cut = all(flags("truncated", truncated, agents, True))
        timed_out = info.get("episode_limit") or (is_cut and self.config.limit_is_truncation)
        ended = has_terminated or is_cut
        after = self._observation(call_env("get_obs", self.env.get_obs), ended)
        success = Successes([None] * agents, info.get("is_success", info.get("battle_won")))
        terminal = [has_terminated and not timed_out] * agents
        return TeamStep(after, self._rewards(reward, agents), terminal, ended, success, info)

    def render_modes(self) -> tuple[str, ...] | None:
        render = getattr(self.env, "render", None)
        if render is None or getattr(render, "__qualname__", "") == "MultiAgentEnv.render":  # That one only raises.
            return ()
        return super().render_modes() or (None if _takes(render, "mode") else ("human",))

    def set_render_mode(self, mode: str) -> None:
        self.render_mode = mode

    def render(self) -> Any:
        return self.env.render(mode=self.render_mode) if _takes(self.env.render, "mode") else self.env.render()

    def close(self) -> None:
        with suppress(NotImplementedError):
            super().close()

    def _episode_limit(self) -> int | None:
        limit = getattr(self.env, "episode_limit", None)
        if limit is None and hasattr(self.env, "get_env_info"):
            info = call_env("get_env_info", self.env.get_env_info)
            limit = info.get("episode_limit") if isinstance(info, Mapping) else None
        return int(float(limit)) if isinstance(limit, Real) and 1 <= float(limit) < np.inf else None

    def _seed(self, seed: int) -> None:
        with suppress(*_CANNOT_SEED):
            self.env.seed(seed)

    def _reset(self, seed: int) -> None:
        """An error that has nothing to do with the seed comes again from the call without one."""
        if self._reset_takes_seed:
            with suppress(*_CANNOT_SEED):
                self.env.reset(seed=seed)
                return
        self.env.reset()

    def _observation(self, obs: Any, is_over: bool) -> TeamObservation:
        available = call_env("get_avail_actions", self.env.get_avail_actions)
        require_rows("get_obs()", obs, self._agents)
        require_rows("get_avail_actions()", available, self._agents)
        masks = []
        for row in available:
            if np.ndim(row) != 1 or not len(row):
                raise ConventionError("a row of get_avail_actions()", described(row), "a 0 or 1 for each action")
            masks.append(row if np.any(row) else np.arange(len(row)) == 0)  # Without any action, it takes the first.
        if self.render_mode == "human":
            call_env("render", self.render)
        self._seen = TeamObservation(list(obs), masks, [not is_over] * self._agents)
        return self._seen


def _takes(function: Callable[..., Any], name: str) -> bool:
    with suppress(TypeError, ValueError):  # Compiled functions may have no signature.
        return name in inspect.signature(function).parameters
    return False


def _with_runners_arguments(config: EnvConfig) -> EnvConfig:
    """Adds what EPyMARL's runner passes to every environment, where the factory has no default for it."""
    parameters = inspect.signature(load_reference(config.name, "env.factory", follows_chdir=True)).parameters
    required = {name for name, parameter in parameters.items() if parameter.default is parameter.empty}
    given: dict[str, Any] = {"common_reward": True, "reward_scalarisation": "sum"}
    if "seed" in required:  # While a copy is built, the global generator follows from the run's seed.
        given["seed"] = random.randrange(2**31)
    return replace(config, kwargs={name: given[name] for name in given if name in required} | config.kwargs)


def _as_read(obs: Any) -> Any:
    """EPyMARL reads all as floats, so a first observation of whole numbers says nothing about later ones."""
    array = np.asarray(obs)
    is_picture = array.dtype == np.uint8 and is_image(array.shape)
    return array if is_picture or array.dtype.kind not in "biuf" else array.astype(np.float32)
