"""Builds a PettingZoo environment of either API from `env.id` or `env.factory`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal

from rlrun.config.references import call, import_users_module
from rlrun.config.schema import EnvConfig
from rlrun.envs.making.make import call_factory, wrapped
from rlrun.errors import ConfigError, blaming, install_hint

Api = Literal["parallel", "aec"]
OTHER_API = {
    "parallel": "is turn-based (PettingZoo's AEC API); set `api: turn-based`",
    "aec": "has agents that act at once (PettingZoo's parallel API); set `api: pettingzoo`",
}
_PACKAGES = {name: name for name in ("chess", "rlcard", "shimmy", "pymunk", "multi_agent_ale_py", "open_spiel")}
_PACKAGES |= {"pyspiel": "open_spiel", "Box2D": "box2d"}
_BUILDERS = {"parallel": "parallel_env", "aec": "env"}


def make_pettingzoo(config: EnvConfig, render_mode: str | None, api: Api) -> Any:
    """The id names an entry of PettingZoo's registry, such as sisl/pursuit-v5, or a module that builds the game."""
    with _naming_missing_packages(config):
        if not config.id:
            return wrapped(call_factory(config, render_mode), config)
        build = _in_registry(config.id, api) if "/" in config.id else _in_module(config.id.replace(":", "."), api)
        kwargs = config.kwargs | ({"render_mode": render_mode} if render_mode else {})
        return wrapped(call(build, (), kwargs, "env.kwargs"), config)


@contextmanager
def _naming_missing_packages(config: EnvConfig) -> Iterator[None]:
    """Several of PettingZoo's games need further packages, and its errors wrap the one that names them."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ModuleNotFoundError):
            cause = cause.__cause__ or cause.__context__
        module = (getattr(cause, "name", None) or "").partition(".")[0]
        if module not in _PACKAGES:
            raise
        problem = f"{config.name} needs the package {_PACKAGES[module]}, which is not installed"
        raise ConfigError(config.name_key, f"{problem}: pip install {_PACKAGES[module]}") from None


def _in_registry(name: str, api: Api) -> Any:
    pettingzoo = _imported("pettingzoo")
    unknown = _imported("pettingzoo.env_registry.exceptions").PettingZooRegistryError
    try:
        pettingzoo.spec(api, name)
    except unknown as error:
        with suppress(unknown):
            pettingzoo.spec("aec" if api == "parallel" else "parallel", name)
            raise ConfigError("env.id", f"{name} {OTHER_API[api]}") from None
        raise ConfigError("env.id", str(error)) from None
    return partial(pettingzoo.make, api, name)


def _in_module(name: str, api: Api) -> Any:
    module = _imported(name)
    if not hasattr(module, _BUILDERS[api]):
        has_other = any(hasattr(module, builder) for builder in _BUILDERS.values())
        raise ConfigError("env.id", f"{name} {OTHER_API[api] if has_other else f'has no {_BUILDERS[api]}'}")
    return getattr(module, _BUILDERS[api])


def _imported(name: str) -> Any:
    with blaming(f"importing {name}"):
        try:
            return import_users_module(name, follows_chdir=True)
        except ModuleNotFoundError as error:
            is_ours = error.name in ("mpe2", "pettingzoo")
            hint = install_hint("multi") if is_ours else "an id is a module, such as mpe2.simple_spread_v4"
            if not (is_ours or f"{name}.".startswith(f"{error.name}.")):
                hint = f"install the package that has {error.name}"
            raise ConfigError("env.id", f"cannot import {name}: {error}; {hint}") from None
