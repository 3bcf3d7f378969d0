"""The user's own code, named as `module:name` or `module.name`."""

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import chdir
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from rlrun.config.objects import attribute_of, is_local, local_object
from rlrun.errors import ConfigError, blaming
from rlrun.system.generators import keeping_generators

_FOLDERS_OF_MODULES: dict[str, Path] = {}


def search_working_directory() -> None:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)


def import_users_module(name: str, follows_chdir: bool = False) -> Any:
    """Imports with the global generators seeded, so that what a module draws is the same in every process.

    If the import changes the working directory, that is undone. With `follows_chdir`, every call repeats the change.
    """
    search_working_directory()
    if name not in sys.modules:
        with chdir(here := Path.cwd()), keeping_generators(0):
            import_module(name)
            if Path.cwd() != here:
                _FOLDERS_OF_MODULES[name] = Path.cwd()
    if follows_chdir and name in _FOLDERS_OF_MODULES:
        os.chdir(_FOLDERS_OF_MODULES[name])
    return import_module(name)


def load_reference(reference: str, key: str, follows_chdir: bool = False) -> Callable[..., Any]:
    if is_local(reference):
        return local_object(reference, key)
    module, _, name = reference.partition(":") if ":" in reference else reference.rpartition(".")
    with blaming(f"importing {module}"):
        try:
            holder = import_users_module(module, follows_chdir)
        except ModuleNotFoundError as error:
            problem = f"cannot import {module}: {error} (modules are sought in {Path.cwd()} too)"
            raise ConfigError(key, problem) from None
    if not callable(found := attribute_of(holder, name)):
        raise ConfigError(key, f"{module} has no function or class named {name}")
    return cast(Callable[..., Any], found)


def call(build: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], key: str) -> Any:
    name = getattr(getattr(build, "func", build), "__name__", repr(build))
    try:
        inspect.signature(build).bind(*args, **kwargs)
    except TypeError as error:
        raise ConfigError(key, f"the arguments do not fit {name}: {error}") from None
    with blaming(name):
        return build(*args, **deepcopy(kwargs))
