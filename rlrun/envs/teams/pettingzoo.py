"""`api: pettingzoo`: the parallel API. An agent is in the dicts of the step in which it leaves, and no later ones."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from rlrun.config.references import call, import_users_module
from rlrun.config.schema import EnvConfig
from rlrun.envs.make import call_factory, wrapped
from rlrun.envs.task import member_of
from rlrun.envs.teams.results import ConventionError, call_env, described, successes
from rlrun.envs.teams.team import Team, TeamObservation, TeamStep
from rlrun.errors import ConfigError, blaming, install_hint
from rlrun.spaces.actions import MASK_KEY, mask_in
from rlrun.spaces.task import Member

_TURN_BASED = (
    "is turn-based (PettingZoo's AEC API), and rlrun trains agents that act at once: between an agent's turns the "
    "others move, so its next state and reward are not those of a step"
)


class PettingZooTeam(Team):
    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        super().__init__(config, render_mode)
        env = _from_id(config, render_mode) if config.id else call_factory(config, render_mode)
        self.env = env = wrapped(env, config)
        if hasattr(env, "agent_iter") or type(env).__name__.startswith("turn_based"):
            hint = "; name its `parallel_env`" * bool(self.metadata().get("is_parallelizable"))
            raise ConfigError(config.name_key, f"{config.name} {_TURN_BASED}{hint}")
        self._names = list(getattr(env, "possible_agents", ()))
        if not self._names:
            raise ConfigError(config.name_key, f"{config.name} has no possible_agents, which a ParallelEnv must list")
        if render_mode:
            self.set_render_mode(render_mode)

    def members(self) -> list[Member]:
        return [member_of(name, *self._spaces(name), self.config) for name in self._names]

    def observation_spaces(self) -> list[Any]:
        return [self._spaces(name)[0] for name in self._names]

    def state(self) -> Any:
        """PettingZoo's wrappers have the method even where the game keeps data under that name."""
        inner = getattr(self.env, "unwrapped", self.env)
        return super().state() if callable(getattr(inner, "state", self.state)) else None

    def reset(self, seed: int, episode: int) -> TeamObservation:
        obs, infos = self._call("reset", ("observations", "infos"), seed=seed)
        return self._observation(obs, infos, [], list(self.env.agents))

    def step(self, actions: list[Any]) -> TeamStep:
        joint = {name: action for name, action in zip(self._names, actions, strict=True) if action is not None}
        acted, fields = list(joint), ("observations", "rewards", "terminations", "truncations", "infos")
        obs, rewards, terminated, truncated, infos = self._call("step", fields, joint)
        for field, given in zip(fields[1:], (rewards, terminated, truncated), strict=False):
            _require_entries(field, given, acted)
        staying = [name for name in self.env.agents if not (terminated.get(name) or truncated.get(name))]
        for name in acted:
            if not (name in staying or terminated[name] or truncated[name]):
                expected = f"{name!r} too, which was neither terminated nor truncated"
                raise ConventionError("agents", str(staying), expected)
        after = self._observation(obs, infos, [name for name in acted if name in obs or not terminated[name]], staying)
        terminal = [bool(terminated.get(name)) for name in self._names]
        paid = [_reward(name, rewards.get(name, 0.0)) for name in self._names]
        others = [info for name, info in infos.items() if name not in self._names]
        success = successes([*map(infos.get, self._names), *others])[: len(paid)]
        return TeamStep(after, paid, terminal, not staying, success, list(infos.values()))

    def _spaces(self, name: Any) -> tuple[Any, Any]:
        sees = call_env("observation_space", self.env.observation_space, name)
        return sees, call_env("action_space", self.env.action_space, name)

    def _call(self, method: str, fields: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
        """Call a method that returns one dict for each of `fields`."""
        *dicts, infos = call_env(method, getattr(self.env, method), *args, returns=fields, **kwargs)
        result: tuple[Any, ...] = (*dicts, {} if infos is None else infos)
        for field, value in zip(fields, result, strict=True):
            if not isinstance(value, Mapping):
                raise ConventionError(field, described(value), "a dict with an entry for each agent")
        return result

    def _observation(self, obs: Any, infos: Any, acted: list[Any], staying: list[Any]) -> TeamObservation:
        if not set(staying) <= set(self._names):
            raise ConventionError("agents", str(staying), f"only the possible_agents {self._names}")
        _require_entries("observations", obs, shown := acted + staying)
        own = [obs[name] if name in shown else None for name in self._names]
        masks = [
            (infos.get(name) or {}).get(MASK_KEY) if (mask := mask_in(entry)) is None else mask
            for name, entry in zip(self._names, own, strict=True)
        ]
        return TeamObservation(own, masks, [name in staying for name in self._names])


def _require_entries(field: str, given: Mapping[Any, Any], names: list[Any]) -> None:
    for name in names:
        if name not in given:
            raise ConventionError(field, described(given), f"an entry for {name!r}")


def _reward(name: Any, value: Any) -> float:
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise ConventionError(f"rewards[{name!r}]", described(value), "one number") from None


def _from_id(config: EnvConfig, render_mode: str | None) -> Any:
    """The id names an entry of PettingZoo's registry, such as sisl/pursuit-v5, or a module with a `parallel_env`."""
    build = _in_registry(config.name) if "/" in config.name else _in_module(config.name.replace(":", "."))
    return call(build, (), config.kwargs | ({"render_mode": render_mode} if render_mode else {}), "env.kwargs")


def _in_registry(name: str) -> Any:
    pettingzoo = _imported("pettingzoo")
    unknown = _imported("pettingzoo.env_registry.exceptions").PettingZooRegistryError
    try:
        pettingzoo.spec("parallel", name)
    except unknown as error:
        with suppress(unknown):
            pettingzoo.spec("aec", name)
            raise ConfigError("env.id", f"{name} {_TURN_BASED}") from None
        raise ConfigError("env.id", str(error)) from None
    return partial(pettingzoo.make, "parallel", name)


def _in_module(name: str) -> Any:
    module = _imported(name)
    if not hasattr(module, "parallel_env"):
        raise ConfigError("env.id", f"{name} {_TURN_BASED if hasattr(module, 'env') else 'has no parallel_env'}")
    return module.parallel_env


def _imported(name: str) -> Any:
    with blaming(f"importing {name}"):
        try:
            return import_users_module(name, follows_chdir=True)
        except ModuleNotFoundError as error:
            is_ours = error.name in ("mpe2", "pettingzoo")
            hint = install_hint("multi") if is_ours else "an id is a module, such as mpe2.simple_spread_v4"
            raise ConfigError("env.id", f"cannot import {name}: {error}; {hint}") from None
