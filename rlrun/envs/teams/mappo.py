"""`api: mappo`: the convention of MAPPO code bases. docs/teams.md defines it."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from rlrun.config.schema import EnvConfig
from rlrun.envs.conventions import ConventionError, call_env, described, flags, numbers, require_fields, successes_in
from rlrun.envs.making.copies import Copy
from rlrun.envs.making.make import call_factory, wrapped
from rlrun.envs.reading.spaces import require_few_actions
from rlrun.envs.teams.arrays import has_rows, part_of, require_rows
from rlrun.envs.teams.team import Team, TeamObservation, TeamStep
from rlrun.errors import ConfigError
from rlrun.spaces.actions import ActionSpec
from rlrun.spaces.observations import ObservationSpec, Part
from rlrun.spaces.task import Member

_RESET_FIELDS = ("obs", "active_mask", "available_actions")
_STEP_FIELDS = ("obs", "rewards", "dones", "info", "active_mask", "bad_mask", "available_actions")


class MappoTeam(Team):
    """In the plain form, which light_mappo's environments have, `reset` and `step` give no masks."""

    state_method = "get_global_state"

    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        super().__init__(config, render_mode)
        self.env = wrapped(call_factory(config, render_mode), config)
        for name in ("reset", "step", "action_space"):
            if not hasattr(self.env, name):
                raise ConfigError("env.factory", f"{config.name} returned {described(self.env)}, which has no `{name}`")
        self._takes_episode = bool(inspect.signature(self.env.reset).parameters)

    def members(self) -> list[Member]:
        def parts(own: Any) -> tuple[Part, ...]:
            return (
                tuple(part_of((key,), own[key]) for key in sorted(own, key=str))
                if self._has_keys
                else (part_of((), own),)
            )

        return [
            Member(str(agent), ObservationSpec(parts(own)), action)
            for agent, (own, action) in enumerate(zip(self._obs, self._actions, strict=True))
        ]

    def reset(self, seed: int, episode: int) -> TeamObservation:
        if callable(getattr(self.env, "seed", None)):
            call_env("seed", self.env.seed, seed)
        result = call_env("reset", self.env.reset, *((episode,) if self._takes_episode else ()))
        self._is_plain = _is_plain_form(result)
        if self._is_plain:
            rows: Any = next(iter(result.values()), None) if isinstance(result, Mapping) else result
            if not has_rows(rows):
                raise ConventionError("the result of reset()", described(result), "a first axis of agents")
            result = (result, [1] * len(rows), None)
        obs, active, available = require_fields("reset", result, _RESET_FIELDS)
        self._has_keys = isinstance(obs, Mapping)
        if np.ndim(active) == 0:
            raise ConventionError("active_mask", described(active), "shape (agents,) or (agents, 1)")
        self._agents = len(active)
        self._actions = self._action_specs(len(active))
        alive = flags("active_mask", active, self._agents)
        return self._observation(obs, available, alive, alive)

    def step(self, actions: list[Any]) -> TeamStep:
        result = call_env("step", self.env.step, self._joint(actions))
        agents = self._agents
        timeout = bool(self.config.timeout_mask)
        if self._is_plain:
            result = (*require_fields("step", result, _STEP_FIELDS[:4]), [1] * agents, self._bad_mask(result[3]), None)
        obs, rewards, dones, info, active, bad, available = require_fields("step", result, _STEP_FIELDS)
        done, active = np.array(flags("dones", dones, agents, True)), np.array(flags("active_mask", active, agents))
        timed_out = np.equal(flags("bad_mask", bad, agents, True), timeout)
        if (timed_out & ~done).any():
            remedy = f"if that value means no time-out in this code, set env.timeout_mask: {int(not timeout)}"
            came = f"the time-out value {int(timeout)} on a step that ends nothing"
            raise ConventionError("bad_mask", came, f"{int(not timeout)}; {remedy}")
        alive = active & ~done
        terminal = ~active | (done & ~timed_out)
        shown = alive | np.array([action is not None for action in actions])
        after = self._observation(obs, available, shown.tolist(), alive.tolist())
        success = successes_in(info, agents)
        return TeamStep(
            after, numbers("rewards", rewards, agents).tolist(), terminal.tolist(), all(done), success, info
        )

    def render_modes(self) -> tuple[str, ...] | None:
        return super().render_modes() or (None if hasattr(self.env, "render") else ())

    def set_render_mode(self, mode: str) -> None:
        self.render_mode = mode

    def render(self) -> Any:
        return self.env.render(mode=self.render_mode)

    def _bad_mask(self, info: Any) -> list[bool]:
        """Builds the plain form's `bad_mask` from the infos, where `bad_transition` marks a time-out."""
        infos = info if has_rows(info) and len(info) == self._agents else [info] * self._agents
        timed_out = [isinstance(own, Mapping) and bool(own.get("bad_transition")) for own in infos]
        return [is_cut == bool(self.config.timeout_mask) for is_cut in timed_out]

    def _joint(self, actions: list[Any]) -> Any:
        """Return the joint action, in which an agent that is not alive takes its first available action."""
        chosen = [
            spec.decode(0 if mask is None else int(np.argmax(mask))) if action is None else action
            for action, spec, mask in zip(actions, self._actions, self._masks, strict=True)
        ]
        if not self.config.one_hot_actions:
            return np.array(chosen)
        rows = [np.eye(1, spec.count, one - spec.starts[0])[0] for one, spec in zip(chosen, self._actions, strict=True)]
        return np.array(rows) if len(set(self._actions)) == 1 else rows

    def _action_specs(self, agents: int) -> list[ActionSpec]:
        space = self.env.action_space
        each = [space] * agents if hasattr(space, "n") else space
        # The class is compared by its name, since these code bases often use the spaces of the older gym.
        if not hasattr(each, "__len__") or [type(one).__name__ for one in each] != ["Discrete"] * agents:
            raise ConventionError("action_space", str(space), f"one Discrete, or a list of {agents}")
        require_few_actions(max(int(one.n) for one in each), "env.factory")
        return [ActionSpec((int(one.n),), (int(getattr(one, "start", 0)),)) for one in each]

    def _observation(self, obs: Any, available: Any, shown: list[bool], alive: list[bool]) -> TeamObservation:
        agents = self._agents
        if self._has_keys and not (isinstance(obs, Mapping) and obs):
            raise ConventionError("obs", described(obs), "a dict of arrays whose first axis is the agent")
        self._masks = [None] * agents if available is None else available
        arrays = {f"obs[{key!r}]": obs[key] for key in obs} if self._has_keys else {"obs": obs}
        for field, value in (("available_actions", self._masks), *arrays.items()):
            require_rows(field, value, agents)
        widest = max(spec.count for spec in self._actions)
        for mask, spec in zip(self._masks, self._actions, strict=True):
            if mask is not None and np.size(mask) not in (spec.count, widest):
                raise ConventionError("available_actions", described(available), f"shape ({agents}, {widest})")
        self._obs = [{key: obs[key][agent] for key in obs} if self._has_keys else obs[agent] for agent in range(agents)]
        if self.render_mode == "human":
            call_env("render", self.render)
        shown_obs = [own if is_shown else None for own, is_shown in zip(self._obs, shown, strict=True)]
        return TeamObservation(shown_obs, list(self._masks), alive)


def _is_plain_form(result: Any) -> bool:
    """Whether `reset` gave observations alone. Those of three agents look much like the full form's three fields."""
    if not isinstance(result, tuple | list):
        return True
    if len(result) == len(_RESET_FIELDS) and _is_obs_and_active_mask(*result[:2]):
        return False
    # Any other tuple is a full form with a fault, which the error can then name.
    return isinstance(result, list) or all(has_rows(own) and not any(map(has_rows, own)) for own in result)


def _is_obs_and_active_mask(obs: Any, active: Any) -> bool:
    if isinstance(obs, Mapping):
        return True
    if not (has_rows(obs) and all(map(has_rows, obs)) and has_rows(active)):
        return False
    return len(active) == len(obs) and all(np.size(flag) == 1 for flag in active)


def try_render_modes(copy: Copy) -> tuple[str, ...]:
    """Find the render modes by trying each. These environments seldom list them, and may raise anything."""
    modes = ["human"]
    for mode in ("rgb_array", "ansi"):
        with suppress(Exception):
            frame = copy.call(partial(copy.env.env.render, mode=mode))
            modes += [mode] * (isinstance(frame, str) if mode == "ansi" else np.ndim(frame) == 3)
    return tuple(modes)
