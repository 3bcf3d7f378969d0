"""Finds an action mask that is not in its usual place: under another name, in a method, or inside a wrapper."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

from rlrun.config.schema import EnvConfig
from rlrun.envs.conventions import call_env
from rlrun.envs.making.make import nested_envs
from rlrun.errors import ConfigError, UserCodeError
from rlrun.spaces.actions import MASK_KEY, ActionSpec

Place = Literal["info", "obs", "attribute"]
Keys = tuple[Any, ...]
AGENT = ...  # In a path, this stands for the agent's name or index.
_LEGAL = "(valid|legal|avail|available)"
_ATTRIBUTE = re.compile(rf"(get_)?(({_LEGAL}_)?(action|move)s?_masks?|{_LEGAL}_masks?|avail(able)?_actions)")
_KEY = re.compile(rf"{_ATTRIBUTE.pattern}|mask|{_LEGAL}_(action|move)s")
_CERTAIN = (MASK_KEY, "action_masks")  # A value under any other name counts only if it looks like a mask.
_IGNORE = "set `env.mask_method: false`"


class MaskSource(NamedTuple):
    """Where a mask is. `depth` counts the wrappers around the layer that has it, and `path` leads to it there."""

    depth: int
    place: Place
    path: Keys

    def reader(self, env: Any) -> Callable[[Any], Any]:
        """Return a function from an agent to its present mask in this copy, or to None. Make it before a reset."""
        layer = nested_envs(env)[self.depth]
        if self.place != "attribute":
            _record(layer)

        def read(agent: Any) -> Any:
            value = _root(layer, self.place, self.path[0], agent)
            path = self.path
            for key in path[1:] if self.place == "attribute" else path:
                try:
                    value = value[agent if key is AGENT else key]
                except (LookupError, TypeError):
                    return None
            return value

        return read

    @property
    def is_of_sb3(self) -> bool:
        """Whether it is the method that sb3-contrib calls."""
        return self.place == "attribute" and self.path[0] == "action_masks"

    @property
    def keys_in_observation(self) -> tuple[str, ...]:
        """The keys that lead to the mask in an agent's own observation, if it is in the one that a policy gets."""
        is_shown = self.place == "obs" and not self.depth
        return tuple(key for key in self.path if key is not AGENT) if is_shown else ()

    def describe(self, env: Any) -> str:
        first, *keys = (key for key in self.path if key is not AGENT)
        where = first if self.place == "attribute" else f"{self.place}[{first!r}]"
        return f"{type(nested_envs(env)[self.depth]).__name__}'s {where}" + "".join(f"[{key!r}]" for key in keys)


class MaskSearch(NamedTuple):
    """What `find_mask` found. `mask` is the present one from `source`."""

    source: MaskSource | None = None
    mask: Any = None
    notices: tuple[str, ...] = ()
    refusals: tuple[ConfigError, ...] = ()


def find_mask(config: EnvConfig, env: Any, action: ActionSpec, usual: Any, agent: Any = None) -> MaskSearch:
    """Look through the layers from the outside in. `env` must have been reset under `recording`.

    `usual` is the mask from the convention's own place, or None. It is used if it fits the actions.
    """
    if not config.mask_method or (usual is not None and _fits(usual, action, is_certain=True)):
        return MaskSearch()
    notices = []
    refusals = []
    layers = nested_envs(env)
    for source, name, value in _candidates(layers, agent):
        where = source.describe(env)
        remaps = any(isinstance(layer, gym.ActionWrapper) for layer in layers[: source.depth]) and not source.is_of_sb3
        if _fits(value, action, name in _CERTAIN) and not remaps:
            notice = f"the legal actions are read from {where}; if that is no action mask, {_IGNORE}"
            return MaskSearch(source, value, () if source.is_of_sb3 else (notice,))
        remedy = f"give the mask in info['action_mask'], with 1 for each legal one of the {action.count} actions"
        if name in _CERTAIN and usual is None:
            problem = "lies under a wrapper that changes the actions" if remaps else "does not fit the actions"
            refusals.append(ConfigError(config.name_key, f"{where} {problem}; {remedy}, or to ignore it {_IGNORE}"))
        elif name != "mask" and usual is None:
            notices.append(f"{where} is not read as a mask; to keep to the legal actions, {remedy}")
    return MaskSearch(notices=tuple(notices[:1]), refusals=tuple(refusals[:1]))


@contextmanager
def recording(env: Any) -> Iterator[None]:
    """Within the block, each layer keeps what its `reset` and `step` returned."""
    layers = [layer for layer in nested_envs(env) if _record(layer)]
    try:
        yield
    finally:
        for layer in layers:
            for name in ("reset", "step"):
                method = vars(layer).pop(name).method
                if getattr(layer, name, None) != method:
                    setattr(layer, name, method)


class _Recorded:
    """Takes the place of a method, and keeps the observation and the info that it returns."""

    def __init__(self, method: Callable[..., Any], latest: dict[str, Any]) -> None:
        self.method = method
        self.latest = latest

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self.method(*args, **kwargs)
        has_info = isinstance(result, tuple | list) and len(result) > 1
        obs, info = (result[0], result[-1]) if has_info else (result, None)
        # They are copied, since an outer wrapper may remove the mask from the same dict.
        self.latest["obs"] = _copied(obs)
        self.latest["info"] = _copied(info)
        return result


def _copied(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_copied, value))
    return {key: _copied(inner) for key, inner in value.items()} if isinstance(value, dict) else value


def _record(layer: Any) -> bool:
    """Makes the layer record its results, and gives whether it did so now. An AEC game can be asked at any time."""
    if not hasattr(layer, "__dict__") or _is_recorded(layer) or hasattr(type(layer), "agent_iter"):
        return False
    latest: dict[str, Any] = {}
    layer.reset = _Recorded(layer.reset, latest)
    layer.step = _Recorded(layer.step, latest)
    return True


def _is_recorded(layer: Any) -> bool:
    return isinstance(getattr(layer, "__dict__", {}).get("step"), _Recorded)


def _root(layer: Any, place: Place, name: str, agent: Any) -> Any:
    if place == "attribute":
        value = call_env(name, getattr, layer, name)
        return call_env(name, value, *_arguments(value, agent)) if callable(value) else value
    if _is_recorded(layer):
        return layer.step.latest.get(place)
    if agent is None or not hasattr(type(layer), "agent_iter"):
        return None
    return layer.infos if place == "info" else {agent: call_env("observe", layer.observe, agent)}


def _arguments(method: Any, agent: Any) -> Keys:
    return (agent,) if agent is not None and inspect.signature(method).parameters else ()


def _candidates(layers: list[Any], agent: Any) -> Iterator[tuple[MaskSource, str, Any]]:
    """Yields each value that has a mask's name, with that name. sb3-contrib's method comes first."""
    for is_of_sb3 in (True, False):
        for depth, layer in enumerate(layers):
            places: tuple[Place, ...] = () if is_of_sb3 else ("info", "obs")
            for place in places:
                with suppress(UserCodeError):  # An inner game may call its agents otherwise.
                    for path, name, value in _named(_root(layer, place, "", agent), (), None, agent):
                        yield MaskSource(depth, place, path), name, value
            for name in ["action_masks"] if is_of_sb3 else filter(_ATTRIBUTE.fullmatch, dir(layer)):
                if name not in dir(layer) or (name == "action_masks") != is_of_sb3:
                    continue
                # Taxi's method needs a state, for example.
                with suppress(*(() if is_of_sb3 else (UserCodeError,))):
                    for path, _, value in _named(_root(layer, "attribute", name, agent), (name,), name, agent):
                        yield MaskSource(depth, "attribute", path), name, value


def _named(value: Any, path: Keys, name: str | None, agent: Any) -> Iterator[tuple[Keys, str, Any]]:
    """Yields the path, name and value of each mask within `value`. `name` is set once the path has a mask's name.

    In a container with an entry for each agent, it follows this agent's entry.
    """
    if agent is not None and AGENT not in path:
        if isinstance(value, Mapping) and agent in value:
            yield from _named(value[agent], (*path, AGENT), name, agent)
            return
        is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 1)
        if is_list and isinstance(agent, int) and agent < len(value) and not np.isscalar(value[agent]):
            yield from _named(value[agent], (*path, AGENT), name, agent)
    if name and value is not None:
        yield path, name, value
    elif isinstance(value, Mapping):
        for key in value:
            if isinstance(key, str):
                yield from _named(value[key], (*path, key), key if _KEY.fullmatch(key) else None, agent)


def _fits(value: Any, action: ActionSpec, is_certain: bool) -> bool:
    row = np.zeros(action.count, bool)
    try:
        action.write_mask(value, row)
        entries = np.concatenate([np.ravel(part) for part in value])
    except (TypeError, ValueError):
        return False
    may_be_ids = entries.dtype.kind != "b" and entries.tolist() == [0, 1] and isinstance(value, list | tuple | range)
    return is_certain or bool(row.any() and np.isin(entries, (0, 1)).all() and not may_be_ids)
