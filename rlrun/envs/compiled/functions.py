"""Compiles a user's function together with the functions and constants that it uses.

Numba freezes those constants, and its own cache misses a change in another file. So nothing here is cached on disk,
and within a process a function is compiled again whenever anything that it reaches has changed.
"""

import enum
import inspect
import linecache
import random
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import blake2b
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from rlrun.errors import ConfigError

_KNOWN_TO_NUMBA = {*sys.stdlib_module_names, "numba", "numpy", "scipy"} - {"__main__"}
_PLACE = re.compile(r'File "(.+?)", line (\d+)|Raised from (\S+) \((\d+)\)')
_UNSEEDED = "draws from a generator that no seed reaches in compiled code; use rlrun.uniform(rng)"
_COMPILED: dict[tuple[Any, ...], Any] = {}


@overload(float)
def _float_of_flag(value):  # type: ignore[no-untyped-def]
    """Numba lacks `float(a == b)`. It demands the same annotations here as in the lambda, which can have none."""
    return (lambda value: 1.0 if value else 0.0) if isinstance(value, numba.types.Boolean) else None


def compile_function(function: Callable[..., Any], signature: Any) -> Any:
    """Gives a Numba dispatcher with bounds checks and this one signature."""
    copier = _Copier(compiles=True)
    dispatcher = copier.copy(function)
    if (key := (signature, *copier.reached)) not in _COMPILED:
        try:
            dispatcher.compile(signature)
        except Exception as error:  # Numba's errors have no common base.
            raise ConfigError("env.factory", _compile_problem(dispatcher.py_func, copier.files, error)) from None
        dispatcher.disable_compile()
        _COMPILED[key] = dispatcher
    return _COMPILED[key]


def interpreted(function: Callable[..., Any]) -> Any:
    """Gives the function and its helpers as plain Python, whose errors have a traceback."""
    return _Copier(compiles=False).copy(function)


class _Copier:
    """Copies functions, each with globals of its own in which the helpers are copies too.

    `reached` describes all that they use, and `files` names the files that they stand in.
    """

    def __init__(self, compiles: bool) -> None:
        self.reached: list[Any] = []
        self.files: set[str] = set()
        self._compiles = compiles
        self._copies: dict[Any, Any] = {}

    def copy(self, given: Any) -> Any:
        function = getattr(given, "py_func", given)
        if function in self._copies:
            return self._copies[function]
        code = function.__code__
        cells = tuple(CellType() for _ in code.co_freevars)
        namespace = {"__builtins__": function.__builtins__, "__name__": function.__module__}
        plain = FunctionType(code, namespace, function.__name__, function.__defaults__, cells)
        plain.__qualname__ = function.__qualname__
        own_types = getattr(given, "locals", {})
        copy = numba.njit(plain, boundscheck=True, locals=own_types) if self._compiles else plain
        self._copies[function] = copy
        self.files.add(code.co_filename)
        self.reached += [code, _described(function.__defaults__), repr(own_types)]
        names = sorted(set(_names_in(code)))
        for name in names:
            if name in function.__globals__:
                namespace[name] = self._stand_in(function.__globals__[name], names, function)
        for cell, own in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self._stand_in(own.cell_contents, names, function)
        return copy

    def _stand_in(self, value: Any, names: list[str], user: Any, holders: tuple[Any, ...] = ()) -> Any:
        """Gives what the copy of `user` is to see in place of `value`. `names` are those that it may look up."""
        if _is_unseeded(value, names):
            code = user.__code__
            raise ConfigError(
                "env.factory", f"{code.co_filename}, line {code.co_firstlineno}: {code.co_name} {_UNSEEDED}"
            )
        is_function = isinstance(getattr(value, "py_func", value), FunctionType)
        if is_function and _package_of(value) not in (*_KNOWN_TO_NUMBA, "rlrun"):
            return self.copy(value)
        if _is_users_namespace(value) and value not in holders:
            holder = ModuleType(value.__name__)  # Numba reads a module's attributes as constants, and not a class's.
            for name in names:
                if not name.startswith("__") and hasattr(value, name):
                    setattr(holder, name, self._stand_in(getattr(value, name), names, user, (*holders, value)))
            return holder
        self.reached.append(_described(value))
        return value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _package_of(value: Any) -> str:
    module = value if isinstance(value, ModuleType) else inspect.getmodule(getattr(value, "py_func", value))
    return str(getattr(module, "__name__", "")).partition(".")[0]


def _is_users_namespace(value: Any) -> bool:
    is_class = isinstance(value, type) and not issubclass(value, tuple | enum.Enum | BaseException)
    return (is_class or isinstance(value, ModuleType)) and _package_of(value) not in _KNOWN_TO_NUMBA


def _is_unseeded(value: Any, names: list[str]) -> bool:
    is_draw = isinstance(getattr(value, "__self__", None), random.Random | np.random.RandomState)
    return is_draw or value is random or value is np.random or (value is np and "random" in names)


def _described(value: Any) -> Any:
    """Gives a key that is equal only for equal constants."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, blake2b(value.tobytes()).digest()
    if isinstance(value, tuple):
        return type(value), *map(_described, value)
    with suppress(TypeError):
        hash(value)
        return type(value), value
    return object()


def _compile_problem(function: Any, files: set[str], error: Exception) -> str:
    """Keeps the first of the user's lines that Numba's long message names, and the cause that stands before it."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    file, line = function.__code__.co_filename, function.__code__.co_firstlineno
    for place in _PLACE.finditer(text):
        named = place[1] or place[3]
        if own := next((own for own in files if own.endswith(named.lstrip("./\\"))), None):
            file, line = own, int(place[2] or place[4])
            break
    lines = [one.strip() for one in text.splitlines() if one.strip() and not one.startswith("Failed in")]
    cause = " ".join(lines[: 2 if lines and lines[0].endswith(":") else 1]) or type(error).__name__
    source = linecache.getline(file, line).strip()
    return f"{file}, line {line}: Numba cannot compile {function.__name__}: {cause}" + f"\n    {source}" * bool(source)
