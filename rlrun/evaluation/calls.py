"""Filters the callbacks' calls for evaluation, so that they do not undo the settings of `eval.env`."""

from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from rlrun.config.resolve import eval_env
from rlrun.config.schema import Config
from rlrun.envs.calls import EnvCall
from rlrun.envs.making.copies import Copy
from rlrun.errors import RlrunError
from rlrun.evaluation.evaluator import open_eval_task
from rlrun.records import Listener, Notice
from rlrun.system.generators import keeping_generators


@dataclass
class CallFilter:
    """A call is tried on a spare copy, and left out if it changes an attribute that `eval.env.kwargs` names.

    If `eval.env` names another environment or adds a wrapper, every call is left out.
    """

    config: Config
    closers: ExitStack
    listener: Listener

    def __post_init__(self) -> None:
        self._keys = list((self.config.eval.env or {}).get("kwargs") or ())
        self._is_taken: dict[tuple[str, str], bool] = {}  # by the method and its arguments
        self._announced: set[str] = set()

    def taken(self, calls: Sequence[EnvCall]) -> list[EnvCall]:
        return [call for call in calls if self._takes(call)] if self.config.eval.env else list(calls)

    def _takes(self, call: EnvCall) -> bool:
        if (key := (call.method, call.arguments)) not in self._is_taken:
            with keeping_generators():
                conflict = self._conflict(call)
            self._is_taken[key] = not conflict
            if conflict and call.method not in self._announced:
                self._announced.add(call.method)
                self.listener(Notice(f"evaluation plays without the callbacks' call {call}, which {conflict}"))
        return self._is_taken[key]

    def _conflict(self, call: EnvCall) -> str | None:
        own, other = self.config.env, eval_env(self.config)
        if other.name != own.name or any(wrapper not in own.wrappers for wrapper in other.wrappers):
            return "could change the task that eval.env sets"
        for key in self._keys:
            if f"_{key}_" in f"_{call.method}_":
                return f"is named for eval.env.kwargs.{key}"
        try:
            return self._tried(call) if self._keys else None
        except (RlrunError, TypeError, RecursionError) as error:
            return f"could change eval.env.kwargs, and cannot be tried on a spare copy ({error})"

    def _tried(self, call: EnvCall) -> str | None:
        held = [(key, *place) for key in self._keys for place in _places(self._spare.env, key)]
        if unseen := [key for key in self._keys if all(key != one[0] for one in held)]:
            return f"could change eval.env.kwargs.{unseen[0]}; to keep the call, hold that value in self.{unseen[0]}"
        before = [deepcopy(attributes[name]) for _, attributes, name in held]
        call.make_on(self._spare, self.config.env.name)
        changed = None
        for (key, attributes, name), value in zip(held, before, strict=True):
            if _as_json(attributes[name]) != _as_json(value):
                attributes[name] = value
                changed = key
        return changed and f"would change eval.env.kwargs.{changed}"

    @cached_property
    def _spare(self) -> Copy:
        return open_eval_task(self.config, self.closers, self.listener, 1).copies.first


def _as_json(value: Any) -> bytes:
    return msgspec.json.encode(value, enc_hook=lambda one: one.tolist() if hasattr(one, "tolist") else vars(one))


def _places(env: Any, key: str) -> list[tuple[dict[str, Any], str]]:
    """Finds the attributes of this name in the environment, its wrappers and its adapter."""
    layers: list[Any] = []
    while not any(env is layer for layer in layers):
        layers.append(env)
        env = getattr(env, "env", getattr(env, "unwrapped", env))
    everyone = [getattr(layer, "__dict__", {}) for layer in layers]
    return [(attributes, name) for attributes in everyone for name in (key, f"_{key}") if name in attributes]
