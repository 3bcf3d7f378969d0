"""Classes and functions that a Python caller gives where a config takes `module:name`.

A config holds only text, so each gets a name. One that no import can find, such as a lambda or a notebook's class, gets a
local reference: `module:name@digits`, which this process looks up in a table.
"""

import inspect
import re
import secrets
import sys
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import count
from typing import Any
from warnings import warn

import msgspec

from rlrun.config.fingerprint import Fingerprint, unwrapped
from rlrun.config.script import script_module
from rlrun.config.yaml_text import join_key
from rlrun.errors import ConfigError

MOVE_IT = 'define it at the top level of a module, or of a script that trains under `if __name__ == "__main__":`'
_LOCAL = re.compile(r"([\w.]+):([\w.]+)@([0-9a-f]{8})(_\d+)?")
_GIVEN: dict[str, tuple[Callable[..., Any], Fingerprint]] = {}


def reference_to(given: Callable[..., Any]) -> str:
    """A local reference never passes to another object, so a class that is defined again gets a new one."""
    named = unwrapped(given)
    named = named if hasattr(named, "__qualname__") else type(named)
    module, name = getattr(named, "__module__", None) or "__main__", named.__qualname__
    found = attribute_of(sys.modules.get(module), name)
    has_name = _is_same(found, given)
    if has_name and module != "__main__" and getattr(sys.modules[module], "__spec__", None):
        return f"{module}:{name}"
    fingerprint = Fingerprint(given)
    if has_name and module == "__main__" and (script := script_module({name.split(".")[0], *fingerprint.globals_read})):
        _GIVEN[f"{script}:{name}"] = given, fingerprint
        return f"{script}:{name}"
    for reference, (known, earlier) in _GIVEN.items():
        if _is_same(known, given) and is_local(reference) and not fingerprint.changes_since(earlier):
            return reference
    # The digest lets a later process know the definition again. What has no name there must never match.
    digits = Fingerprint(given, by_contents=True).digest if has_name else secrets.token_hex(4)
    first = re.sub(r"[^\w.:@]", "", f"{module}:{name.rpartition('<locals>.')[2]}@{digits}")
    reference = next(one for number in count(1) if (one := first + f"_{number}" * (number > 1)) not in _GIVEN)
    _GIVEN[reference] = given, fingerprint
    return reference


def given_object(reference: str, key: str) -> Callable[..., Any] | None:
    """Gives what the reference stands for in this process, or None if it is to be imported."""
    if reference in _GIVEN:
        given, earlier = _GIVEN[reference]
        if is_local(reference) and (changed := Fingerprint(given).changes_since(earlier)):
            problem = f"{reference} uses `{changed[0]}`, which has changed since the run was given it"
            warn(f"{key}: {problem}", RuntimeWarning, stacklevel=1)
        return given
    if not (local := _LOCAL.fullmatch(reference)):
        return None
    found = attribute_of(sys.modules["__main__"], local[2]) if local[1] == "__main__" else None
    if callable(found) and Fingerprint(found, by_contents=True).digest == local[3]:
        return _GIVEN.setdefault(reference, (found, Fingerprint(found)))[0]
    here = f"the {local[2]} that is defined here differs from it" if callable(found) else "no import can find it"
    remedy = "network.torso.type, or as torso= to rlrun.load" if key == "network.torso" else key
    raise ConfigError(
        key,
        f"{reference} was given as an object in another process, and {here}; give it again as an override of {remedy}",
    )


def _is_same(first: Any, second: Any) -> bool:
    """Each look-up of a method gives a new object."""
    return first is second or (inspect.ismethod(first) and first == second)


def attribute_of(module: Any, name: str) -> Any:
    return reduce(lambda holder, attribute: getattr(holder, attribute, None), name.split("."), module)


def is_local(reference: Any) -> bool:
    return isinstance(reference, str) and bool(_LOCAL.fullmatch(reference))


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


def refuse_local_references(settings: Any, key: str, other_process: str, alternative: str = "") -> None:
    for own_key, reference in local_references(settings, key):
        problem = f"{reference} exists only in this process, so {other_process} cannot find it"
        raise ConfigError(own_key, f"{problem}; {MOVE_IT}{alternative}")


def is_given_again(saved: Any, now: Any) -> bool:
    """Whether two settings are equal, except that other code may stand where a local reference did."""
    saved, now = msgspec.to_builtins(saved), msgspec.to_builtins(now)
    if isinstance(saved, dict) and isinstance(now, dict):
        return saved.keys() == now.keys() and all(is_given_again(saved[name], now[name]) for name in saved)
    if isinstance(saved, list | tuple) and isinstance(now, list | tuple):
        return len(saved) == len(now) and all(map(is_given_again, saved, now))
    return bool(saved == now) or (is_local(saved) and isinstance(now, str))
