"""What a class or a function is made of, so that a changed one can be told from the one that a run was given."""

import dis
import inspect
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from types import CodeType
from typing import Any

import numpy as np

_CONSTANTS = (type(None), bool, int, float, str, bytes, np.generic)


class Fingerprint:
    """Reads the code, its attributes and the variables that it uses, as far as they belong to its own module.

    Running the code may fill a list, so lists, dicts and arrays count by their identity. Another process can only
    compare them `by_contents`.
    """

    def __init__(self, root: Any, by_contents: bool = False) -> None:
        self._module, self._by_contents = getattr(unwrapped(root), "__module__", None), by_contents
        self._texts = defaultdict[str, list[str]](list)  # by the variable that they were found in
        self._seen: dict[int, Any] = {}
        self._assigned: set[str] = set()
        self.globals_read: set[str] = set()
        self._add("its code", root)
        for name in self._assigned:  # The code changes these itself, so they tell nothing.
            self._texts.pop(name, None)

    @property
    def digest(self) -> str:
        return blake2b(repr(dict(self._texts)).encode(), digest_size=4).hexdigest()

    def changes_since(self, earlier: "Fingerprint") -> list[str]:
        return [name for name, texts in earlier._texts.items() if self._texts.get(name, texts) != texts]

    def _add(self, name: str, value: Any) -> None:
        if isinstance(value, _CONSTANTS):
            self._texts[name].append(repr(value))
        elif isinstance(value, tuple | frozenset):
            for item in value if isinstance(value, tuple) else sorted(value, key=repr):
                self._add(name, item)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self._add_object(name, value)

    def _add_object(self, name: str, value: Any) -> None:
        if isinstance(value, CodeType):
            self._add(name, tuple((step.opname, step.argval) for step in dis.get_instructions(value)))
        elif isinstance(value, partial):
            self._add(name, (value.func, value.args, tuple(value.keywords.items())))
        elif isinstance(value, staticmethod | classmethod | property) or inspect.ismethod(value):
            self._add(name, value.fget if isinstance(value, property) else value.__func__)
        elif "__wrapped__" in getattr(value, "__dict__", ()):
            self._add(name, value.__wrapped__)
        elif not (inspect.isclass(value) or inspect.isfunction(value)):
            self._add(name, _contents(value) if self._by_contents else id(value))
        elif value.__module__ != self._module:
            self._add(name, value.__qualname__)
        elif inspect.isclass(value):
            self._add(name, value.__bases__)
            for attribute, inner in vars(value).items():
                if inspect.isfunction(inner) or not attribute.startswith("__"):
                    self._add(name if callable(inner) else attribute, inner)
        else:
            self._add_function(name, value)

    def _add_function(self, name: str, function: Any) -> None:
        self._add(name, (function.__code__, function.__defaults__, tuple((function.__kwdefaults__ or {}).items())))
        variables = {}
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                variables[variable] = cell.cell_contents
        for step in _instructions(function.__code__):
            if step.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"):
                self._assigned.add(step.argval)
            elif step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
                self.globals_read.add(step.argval)
                variables[step.argval] = function.__globals__[step.argval]
        for variable, value in variables.items():
            self._add(variable, value)


def unwrapped(given: Any) -> Any:
    return given.func if isinstance(given, partial) else given


def _contents(value: Any) -> Any:
    if isinstance(value, list | dict):
        return tuple(value.items() if isinstance(value, dict) else value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return blake2b(value.tobytes()).hexdigest()
    return type(value).__qualname__


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield from _instructions(step.argval) if isinstance(step.argval, CodeType) else [step]
