"""Classes and functions that a Python caller gives where a config takes `module:name`.

A config holds only text, so each gets a name. Two kinds of name are local, which means that no import finds them in
another program: `__main__:name` for the top level of a script or a notebook, and `module:name@digits` for what has no
name at all, such as a lambda. This process keeps the latter in a table.
"""

import re
import secrets
import sys
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import msgspec

from rlrun.config.yaml_text import join_key
from rlrun.errors import ConfigError
from rlrun.system.processes import has_script

MOVE_IT = "define it at the top level of a module"
_LOCAL = re.compile(r"__main__[:.][\w.]+|[\w.]+:[\w.]+@[0-9a-f]{8}")
_UNNAMED: dict[str, Callable[..., Any]] = {}


def reference_to(given: Callable[..., Any]) -> str:
    named = given.func if isinstance(given, partial) else given
    module, name = getattr(named, "__module__", None), getattr(named, "__qualname__", type(named).__name__)
    holder = sys.modules.get(module or "")
    if attribute_of(holder, name) == given:
        if holder is sys.modules["__main__"]:
            return f"__main__:{name}"
        if getattr(holder, "__spec__", None):
            return f"{module}:{name}"
    reference = re.sub(r"[^\w.:]", "", f"{module or '__main__'}:{name.rpartition('<locals>.')[2]}")
    _UNNAMED[reference := f"{reference}@{secrets.token_hex(4)}"] = given
    return reference


def local_object(reference: str, key: str) -> Callable[..., Any]:
    name = reference[len("__main__:") :]
    found: Callable[..., Any] | None = (
        _UNNAMED.get(reference) if is_unnamed(reference) else attribute_of(sys.modules["__main__"], name)
    )
    if callable(found):
        return found
    where = "as an override or in the run's config.yaml" + ", or as torso= to rlrun.load" * (key == "network.torso")
    if is_unnamed(reference):
        problem = f"{reference} was given as an object in another process, and no import can find it"
        raise ConfigError(key, f"{problem}; give it again, {where}")
    problem = f"{reference} belongs to a script or a notebook, and this process has not defined it at its top level"
    raise ConfigError(key, f"{problem}; define it there, or give it again as MODULE:{name}, {where}")


def attribute_of(module: Any, name: str) -> Any:
    return reduce(lambda holder, attribute: getattr(holder, attribute, None), name.split("."), module)


def is_local(reference: Any) -> bool:
    return isinstance(reference, str) and bool(_LOCAL.fullmatch(reference))


def is_unnamed(reference: str) -> bool:
    return "@" in reference


def local_references(settings: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yields the key and the text of each local reference in a config, or in a part of one."""
    if isinstance(settings, msgspec.Struct):
        settings = msgspec.to_builtins(settings)
    if isinstance(settings, dict):
        for name, inner in settings.items():
            yield from local_references(inner, join_key(key, name)) if name != "kwargs" else ()
    elif isinstance(settings, list | tuple):
        for index, inner in enumerate(settings):
            yield from local_references(inner, f"{key}[{index}]")
    elif is_local(settings):
        yield key, settings


def refuse_local_references(settings: Any, key: str, process: str, imports_script: bool = False) -> None:
    """Refuses references that another `process` cannot import. With `imports_script`, it can import `__main__`."""
    finds_main = imports_script and has_script()
    for own_key, reference in local_references(settings, key):
        if is_unnamed(reference) or not finds_main:
            problem = f"{reference} exists only in this process, so {process} cannot find it"
            raise ConfigError(own_key, f"{problem}; {MOVE_IT}")


def is_given_again(saved: Any, now: Any) -> bool:
    """Whether two settings are equal, except that other code may stand where a local reference did."""
    saved, now = msgspec.to_builtins(saved), msgspec.to_builtins(now)
    if isinstance(saved, dict) and isinstance(now, dict):
        return saved.keys() == now.keys() and all(is_given_again(saved[name], now[name]) for name in saved)
    if isinstance(saved, list | tuple) and isinstance(now, list | tuple):
        return len(saved) == len(now) and all(map(is_given_again, saved, now))
    return bool(saved == now) or (is_local(saved) and isinstance(now, str) and (":" in now or "." in now))
