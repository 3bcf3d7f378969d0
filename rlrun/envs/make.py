"""One copy of a Gymnasium environment, built from its config."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib import import_module
from typing import Any, cast

import gymnasium as gym
from gymnasium.wrappers import TimeLimit

from rlrun.config.references import load_reference, search_working_directory
from rlrun.config.schema import EnvConfig, Wrapper
from rlrun.envs.foraging import Foraging
from rlrun.envs.minatar import MinAtar
from rlrun.errors import ConfigError, blaming, install_hint

Env = gym.Env[Any, Any]


class LimitIsTruncation(gym.Wrapper[Any, Any, Any, Any]):
    """Corrects an environment that reports its own step limit as termination."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated and not truncated, truncated, info


def make_env(config: EnvConfig, render_mode: str | None = None) -> Env:
    env = _from_registry(config, render_mode) if config.id else _from_factory(config, render_mode)
    require_limit(config, step_limit(env))
    env = LimitIsTruncation(env) if config.limit_is_truncation else env
    return cast(Env, wrapped(env, config, _require_gymnasium))


def require_limit(config: EnvConfig, limit: int | None) -> None:
    if config.limit_is_truncation and limit is None:
        raise ConfigError("env.limit_is_truncation", "needs the limit: set env.max_episode_steps")


def layers(env: Env) -> Iterator[Env]:
    """Yield the wrappers around an environment, from the outside in."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def step_limit(env: Env) -> int | None:
    return min((layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)), default=None)


@contextmanager
def registry_errors(config: EnvConfig) -> Iterator[None]:
    """Report a wrong id or argument as a fault of the config, and any other error as one of the environment."""
    search_working_directory()
    with blaming(f"creating {config.name}"):
        try:
            yield
        except gym.error.DependencyNotInstalled as error:
            raise ConfigError("env.id", install_hint("box2d") if "Box2D" in str(error) else str(error)) from None
        except (gym.error.Error, ImportError) as error:
            hint = "; an Atari game needs `api: atari`" if "ALE" in str(error) and config.api != "atari" else ""
            raise ConfigError("env.id", str(error) + hint) from None
        except TypeError as error:
            if "unexpected keyword argument" not in str(error) and "required" not in str(error):
                raise
            raise ConfigError("env.kwargs", str(error).partition(" was raised from")[0]) from None


def import_extra(module: str, extra: str, key: str = "env.id") -> Any:
    """Import a module that comes with one of rlrun's extras."""
    try:
        return import_module(module)
    except ImportError:
        raise ConfigError(key, install_hint(extra)) from None


def _from_registry(config: EnvConfig, render_mode: str | None) -> Env:
    # Gymnasium's checker is off because the vector environment checks every step itself.
    kwargs: dict[str, Any] = {"disable_env_checker": True, **deepcopy(config.kwargs)}
    if is_foraging := config.name.removeprefix("lbforaging:").startswith("Foraging-"):
        import_extra("lbforaging", "multi")  # The import registers the games.
    elif render_mode:
        kwargs["render_mode"] = render_mode
    if config.max_episode_steps:
        kwargs["max_episode_steps"] = config.max_episode_steps
    if (is_minatar := "MinAtar/" in config.name) and "MinAtar/Breakout-v1" not in gym.registry:
        import_extra("minatar.gym", "atari").register_envs()
    with registry_errors(config):
        env = gym.make(config.name, **kwargs)
    if is_foraging:
        return Foraging(env, render_mode)
    return MinAtar(env) if is_minatar else env


def _from_factory(config: EnvConfig, render_mode: str | None) -> Env:
    env = _require_gymnasium(call_factory(config, render_mode), config.name, "env.factory")
    if render_mode:
        env.unwrapped.render_mode = render_mode
    return TimeLimit(env, config.max_episode_steps) if config.max_episode_steps else env


def _require_gymnasium(env: Any, maker: str, key: str) -> Env:
    if not isinstance(env, gym.Env):
        hint = "; see env.api for other kinds" * (key == "env.factory")
        raise ConfigError(key, f"{maker.rpartition(':')[2]} returned {type(env).__name__}, not a gymnasium.Env{hint}")
    return env


def call_factory(config: EnvConfig, render_mode: str | None) -> Any:
    factory = load_reference(config.name, "env.factory")
    takes_mode = render_mode and "render_mode" in inspect.signature(factory).parameters
    return call(factory, (), config.kwargs | ({"render_mode": render_mode} if takes_mode else {}), "env.kwargs")


def wrapped(env: Any, config: EnvConfig, check: Callable[[Any, str, str], Any] = lambda env, *_: env) -> Any:
    for index, entry in enumerate(config.wrappers):
        wrapper, key = entry if isinstance(entry, Wrapper) else Wrapper(entry), f"env.wrappers[{index}]"
        env = check(call(load_reference(wrapper.type, key), (env,), wrapper.kwargs, key), wrapper.type, key)
    return env


def call(build: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], key: str) -> Any:
    name = getattr(getattr(build, "func", build), "__name__", repr(build))
    try:
        inspect.signature(build).bind(*args, **kwargs)
    except TypeError as error:
        raise ConfigError(key, f"the arguments do not fit {name}: {error}") from None
    with blaming(name):
        return build(*args, **deepcopy(kwargs))
