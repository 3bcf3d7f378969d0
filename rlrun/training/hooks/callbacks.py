"""Runs the user's callbacks, and keeps their state so that a resume goes on as an unbroken run would."""

import json
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import msgspec

from rlrun.config.references import call, load_reference
from rlrun.config.schema import Config, Wrapper
from rlrun.errors import ConfigError, RunError, blaming
from rlrun.records import EvalResult, StateDict
from rlrun.seeds import derive_key, global_seed
from rlrun.store.run_folder import RunFolder
from rlrun.system.generators import keeping_generators
from rlrun.training.callback import Callback, Run
from rlrun.training.hooks.base import NOW, Due, Hook, RunContext

METHODS = ("on_episode", "on_evaluation", "on_metrics")  # Events of one step come in this order.


Delivery = tuple[str, str, dict[str, Any]]  # a callback's name, its method, and the values


class CallbackHook(Hook):
    """A checkpoint holds each callback's state after its last whole event, and the events that it has yet to get.

    `objects` are the callbacks that Python code passed, beside those of `train.callbacks`.
    """

    def __init__(self, context: RunContext, objects: Sequence[Any]) -> None:
        self._context = context
        with keeping_generators():
            self._callbacks = _load(context.config, objects)
        self.names = list(self._callbacks)
        self._objects = self.names[len(context.config.train.callbacks) :]
        self._receivers = {
            method: [name for name in self.names if _defines(self._callbacks[name], method)] for method in METHODS
        }
        self._states: dict[str, Any] = {}
        self._pending: list[Delivery] = []
        self._closing: list[Delivery] = []
        self._has_finished = False

    def listen_to(self, method: str) -> bool:
        return bool(self._receivers[method])

    def notify(self, method: str, values: dict[str, Any], is_closing: bool = False) -> None:
        """Queues an event. It `is_closing` if it only happens because the command ends at this step."""
        (self._closing if is_closing else self._pending).extend(
            (name, method, values) for name in self._receivers[method]
        )

    def start(self, folder: RunFolder, state: StateDict | None) -> None:
        nothing: StateDict = {"states": {}, "objects": [], "pending": [], "is_stopping": False}
        saved = json.loads(state["json"]) if state else nothing
        self._run = Run(folder.path, self._context.agent, self._context.limits)
        self._pending.extend(one for one in saved["pending"] if one[0] in self._receivers[one[1]])
        for name, callback in self._callbacks.items():
            if saved["states"].get(name) is not None and _defines(callback, "load_state_dict"):
                with blaming(f"{name}.load_state_dict"), keeping_generators():
                    callback.load_state_dict(saved["states"][name])
            with keeping_generators():
                self._keep_state(name)
            for method, reason in _never_called(callback, self._context.config):
                self._context.warn(f"{name}.{method} is never called: {reason}")
        if missing := [name for name in saved["objects"] if name not in self._callbacks]:
            self._go_on_without({name: saved["states"].get(name) for name in missing})
        elif saved["is_stopping"]:
            self._run.stop()

    def next_due(self) -> Due:
        return NOW if self._pending else Due()

    def run(self) -> None:
        self._pending.sort(key=lambda delivery: METHODS.index(delivery[1]))
        calls = self._context.agent.source.calls
        while self._pending:
            made = len(calls)
            try:
                self._deliver(*self._pending[0])
                self._keep_state(self._pending[0][0])
            except BaseException:
                del calls[made:]  # The resume delivers this event again.
                raise
            self._pending.pop(0)

    def finish(self) -> None:
        """Delivers the closing events. An unbroken run has none, so their effects are not saved."""
        if not self._context.limits.stop.is_made():
            self.run()
            self._has_finished = True
        calls = self._context.agent.source.calls
        made = len(calls)
        try:
            while self._closing:
                self._deliver(*self._closing.pop(0))
        finally:
            del calls[made:]

    def state_dict(self) -> StateDict:
        if not self._objects and not self._callbacks:
            return {}
        is_stopping = self._context.limits.stopped_by == "callback" and not self._has_finished
        state = {"states": self._states, "objects": self._objects, "pending": self._pending}
        return {"json": json.dumps(state | {"is_stopping": is_stopping})}

    def _go_on_without(self, states: dict[str, Any]) -> None:
        self._states |= states
        self._objects += list(states)
        self._context.agent.source.is_exact = False
        problem = f"this run was given callbacks as objects ({', '.join(states)}), and now goes on without them"
        remedy = "pass them again with rlrun.resume(RUN, callbacks=[...]), or name them in train.callbacks"
        self._context.warn(f"{problem}; their state is kept, so {remedy}")

    def _deliver(self, name: str, method: str, values: dict[str, Any]) -> None:
        """The callback gets global generators of its own, seeded from the run's seed and the step."""
        seed = derive_key(self._context.config.seed, f"{name}.{method}", self._context.steps, values.get("lane", 0))
        argument = EvalResult(**deepcopy(values)) if method == "on_evaluation" else dict(values)
        with blaming(f"{name}.{method}"), keeping_generators(global_seed(seed)):
            getattr(self._callbacks[name], method)(self._run, argument)

    def _keep_state(self, name: str) -> None:
        if _defines(callback := self._callbacks[name], "state_dict"):
            with blaming(f"{name}.state_dict"):
                state = callback.state_dict()
            try:
                self._states[name] = msgspec.to_builtins(state, str_keys=True, enc_hook=_as_json_value)
            except (TypeError, RecursionError) as error:
                raise RunError(f"{name}.state_dict must return JSON values: {error}") from None


def _load(config: Config, objects: Sequence[Any]) -> dict[str, Any]:
    """Gives the callbacks by their classes' names, with a number from the second of a class on."""
    made = [_from_config(entry, f"train.callbacks[{at}]") for at, entry in enumerate(config.train.callbacks)]
    given = [call(one, (), {}, "callbacks") if isinstance(one, type) else one for one in objects]
    by_name = {}
    counts = Counter[str]()
    for at, callback in enumerate(made + given):
        _require_methods(callback, f"train.callbacks[{at}]" if at < len(made) else "callbacks")
        name = type(callback).__name__
        counts[name] += 1
        by_name[name if counts[name] == 1 else f"{name} {counts[name]}"] = callback
    return by_name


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
