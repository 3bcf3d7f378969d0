"""The user's own code, named as `module:name`."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from rlrun.errors import ConfigError, blaming


def search_working_directory() -> None:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)


def load_reference(reference: str, key: str) -> Callable[..., Any]:
    search_working_directory()
    module, _, name = reference.partition(":")
    with blaming(f"importing {module}"):
        try:
            found = pkgutil.resolve_name(f"{module}:")
        except ModuleNotFoundError as error:
            raise ConfigError(
                key, f"cannot import {module}: {error} (modules are sought in {Path.cwd()} too)"
            ) from None
    for attribute in name.split("."):
        found = getattr(found, attribute, None)
    if not callable(found):
        raise ConfigError(key, f"{module} has no function or class named {name}")
    return cast(Callable[..., Any], found)
