"""Runs the user's callbacks, and keeps their state so that a resume goes on as an unbroken run would."""

import json
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from rlrun.config.references import call, load_reference
from rlrun.config.schema import Config, Wrapper
from rlrun.errors import ConfigError, RunError, blaming
from rlrun.policy.policy import Policy
from rlrun.policy.weights import policy_of
from rlrun.records import EvalResult, Notice, StateDict
from rlrun.seeds import derive_key, global_seed
from rlrun.system.generators import keeping_generators
from rlrun.training.callback import Callback
from rlrun.training.env_source import EnvSource
from rlrun.training.hooks.base import Due, Hook, RunView
from rlrun.training.hooks.evaluation import EvaluationHook

METHODS = ("on_episode", "on_evaluation", "on_metrics")  # Events of one step come in this order.


class RunHandle:
    """The `run` that a callback gets. `callback.Run` describes it."""

    def __init__(self, view: RunView) -> None:
        self._view = view

    @property
    def steps(self) -> int:
        return self._view.steps

    @cached_property
    def policy(self) -> Policy:
        return policy_of(self._view.agent.learner.network)

    @property
    def folder(self) -> Path:
        return self._view.folder.path

    def stop(self) -> None:
        self._view.limits.stop_for("callback")

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        if not isinstance(source := self._view.agent.source, EnvSource):
            raise RunError("call_envs cannot apply with `data`: a run from logged episodes has no training copies")
        return source.call(self._view.agent.config.seed, method, args, kwargs)


class CallbackHook(Hook):
    """A checkpoint holds each callback's state after its last whole event, and the events that it has yet to get.

    `objects` are those that Python code passed, which config.yaml cannot name.
    """

    def __init__(self, config: Config, objects: Sequence[Any]) -> None:
        made = [_from_config(entry, f"train.callbacks[{at}]") for at, entry in enumerate(config.train.callbacks)]
        given = [call(one, (), {}, "callbacks") if isinstance(one, type) else one for one in objects]
        self.callbacks: dict[str, Any] = {}
        counts = Counter[str]()
        for at, callback in enumerate(made + given):
            _require_methods(callback, f"train.callbacks[{at}]" if at < len(made) else "callbacks")
            counts[name := type(callback).__name__] += 1
            self.callbacks[name if counts[name] == 1 else f"{name} {counts[name]}"] = callback
        self._objects = list(self.callbacks)[len(made) :]
        self._states: dict[str, Any] = {}
        self._pending = deque[tuple[str, str, dict[str, Any]]]()  # a callback's name, its method, and the values
        self._has_finished = False

    def start(self, view: RunView, state: StateDict | None) -> None:
        saved = json.loads(state["json"]) if state else {"states": {}, "objects": [], "pending": []}
        self._run = RunHandle(view)
        self._pending.extend(one for one in saved["pending"] if _defines(self.callbacks.get(one[0]), one[1]))
        for name, callback in self.callbacks.items():
            view.callback_methods.update(method for method in METHODS if _defines(callback, method))
            if saved["states"].get(name) is not None and _defines(callback, "load_state_dict"):
                with blaming(f"{name}.load_state_dict"), keeping_generators():
                    callback.load_state_dict(saved["states"][name])
            with keeping_generators():
                self._keep_state(name)
            for method, reason in _never_called(callback, view.agent.config):
                view.listener(Notice(f"{name}.{method} is never called: {reason}", is_warning=True))
        if missing := [name for name in saved["objects"] if name not in self.callbacks]:
            self._go_on_without(view, {name: saved["states"].get(name) for name in missing})
        if saved.get("is_stopping") and not missing:
            self._run.stop()

    def next_due(self, view: RunView) -> Due:
        return Due(view.steps) if view.callback_events or self._pending else Due()

    def run(self, view: RunView) -> None:
        self._deliver_pending(view)
        if isinstance(evaluation := view.hooks["evaluation"], EvaluationHook) and view.agent.calls:
            view.clock.timed("eval", evaluation.judge_stop_again)(view)

    def finish(self, view: RunView) -> None:
        """An unbroken run has no closing events, so what the callbacks make of them is not saved."""
        if not view.limits.stop.is_made():
            self._deliver_pending(view)
            self._has_finished = True
        closing = [event for event in view.callback_events if event.is_closing]
        view.callback_events, calls = [one for one in view.callback_events if not one.is_closing], len(view.agent.calls)
        try:
            for event in closing:
                for name in self._receivers(event.method):
                    self._deliver(view, name, event.method, event.values)
        finally:
            del view.agent.calls[calls:]

    def state_dict(self, view: RunView) -> StateDict:
        if not self._objects and not self.callbacks:
            return {}
        self._take_events(view)
        state = {"states": self._states, "objects": self._objects, "pending": list(self._pending)}
        return {
            "json": json.dumps(state | {"is_stopping": view.limits.stopped_by == "callback" and not self._has_finished})
        }

    def _go_on_without(self, view: RunView, states: dict[str, Any]) -> None:
        self._states, self._objects = self._states | states, self._objects + list(states)
        if isinstance(source := view.agent.source, EnvSource):
            source.is_exact = False
        problem = f"this run was given callbacks as objects ({', '.join(states)}), and now goes on without them"
        remedy = "pass them again with rlrun.resume(RUN, callbacks=[...]), or name them in train.callbacks"
        view.listener(Notice(f"{problem}; their state is kept, so {remedy}", is_warning=True))

    def _receivers(self, method: str) -> list[str]:
        return [name for name, callback in self.callbacks.items() if _defines(callback, method)]

    def _take_events(self, view: RunView) -> None:
        for event in sorted(view.callback_events, key=lambda event: METHODS.index(event.method)):
            if not event.is_closing:
                self._pending.extend((name, event.method, event.values) for name in self._receivers(event.method))
        view.callback_events = [event for event in view.callback_events if event.is_closing]

    def _deliver_pending(self, view: RunView) -> None:
        self._take_events(view)
        while self._pending:
            calls = len(view.agent.calls)
            try:
                self._deliver(view, *self._pending[0])
                self._keep_state(self._pending[0][0])
            except BaseException:
                del view.agent.calls[calls:]  # The resume delivers this event again.
                raise
            self._pending.popleft()

    def _deliver(self, view: RunView, name: str, method: str, values: dict[str, Any]) -> None:
        """What a callback draws from the global generators follows from the seed, and leaves the episodes alone."""
        seed = derive_key(view.agent.config.seed, f"{name}.{method}", view.steps, values.get("lane", 0))
        argument = EvalResult(**deepcopy(values)) if method == "on_evaluation" else dict(values)
        with blaming(f"{name}.{method}"), keeping_generators(global_seed(seed)):
            getattr(self.callbacks[name], method)(self._run, argument)

    def _keep_state(self, name: str) -> None:
        if _defines(callback := self.callbacks[name], "state_dict"):
            with blaming(f"{name}.state_dict"):
                state = callback.state_dict()
            try:
                self._states[name] = msgspec.to_builtins(state, str_keys=True, enc_hook=_as_json_value)
            except (TypeError, RecursionError) as error:
                raise RunError(f"{name}.state_dict must return JSON values: {error}") from None


def _from_config(entry: str | Wrapper, key: str) -> Any:
    typed = entry if isinstance(entry, Wrapper) else Wrapper(entry)
    return call(load_reference(typed.type, key), (), typed.kwargs, key)


def _defines(callback: Any, method: str) -> bool:
    found = getattr(callback, method, None)
    return callable(found) and getattr(found, "__func__", None) is not getattr(Callback, method)


def _require_methods(callback: Any, key: str) -> None:
    name = type(callback).__name__
    if not any(_defines(callback, method) for method in METHODS):
        raise ConfigError(key, f"{name} defines none of {', '.join(METHODS)}; see rlrun.Callback")
    if _defines(callback, "state_dict") != _defines(callback, "load_state_dict"):
        raise ConfigError(key, f"{name} must define both state_dict and load_state_dict, or neither")


def _never_called(callback: Any, config: Config) -> Iterator[tuple[str, str]]:
    for method in dir(type(callback)):
        if method.startswith("on_") and method not in METHODS and callable(getattr(type(callback), method)):
            yield method, f"a callback's methods are {', '.join(METHODS)}"
    if _defines(callback, "on_evaluation") and not (config.eval.episodes and config.can_be_judged):
        yield "on_evaluation", "this run has no evaluations; see eval.episodes and eval.env"
    if _defines(callback, "on_episode") and config.is_offline:
        yield "on_episode", "a run from logged episodes plays none"


def _as_json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, deque):
        return list(value)
    raise TypeError(f"it holds a {type(value).__name__}")
