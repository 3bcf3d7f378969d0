"""One copy of a Gymnasium environment, built from its config."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from importlib import import_module
from importlib.util import find_spec
from typing import Any, cast

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from rlrun.config.references import call, import_users_module, load_reference, search_working_directory
from rlrun.config.schema import ENVPOOL, EnvConfig, Wrapper
from rlrun.envs.making.batched import OneLane
from rlrun.envs.making.env_pool import EnvPool
from rlrun.envs.making.wrappers import Foraging, LimitIsTruncation, MinAtar, ResetWithoutOptions, from_old_gym
from rlrun.errors import ConfigError, blaming, install_hint

Env = gym.Env[Any, Any]
_OWN_LIMITS = {"lbforaging": "_max_episode_steps", "rware": "max_steps"}


def make_env(config: EnvConfig, render_mode: str | None = None) -> Env:
    make = _from_envpool if config.name.startswith(ENVPOOL) else _from_registry if config.id else _from_factory
    return corrected_and_wrapped(_with_own_limit_as_truncation(make(config, render_mode)), config)


def make_vector_form(config: EnvConfig, lanes: int) -> Any:
    """Builds the environment's own Gymnasium `VectorEnv`."""
    if config.name.startswith(ENVPOOL):
        return EnvPool(import_extra("envpool", "envpool"), config, lanes, None)
    if config.factory:
        return call_factory(config, None, lanes)
    limit: dict[str, Any] = {"max_episode_steps": config.max_episode_steps} if config.max_episode_steps else {}
    with registry_errors(config):
        return gym.make_vec(config.name, lanes, "vector_entry_point", **deepcopy(config.kwargs) | limit)


def vector_form_takes_limit(config: EnvConfig) -> bool:
    return bool(config.id) or {"num_envs", "max_episode_steps"} <= _parameters_of_factory(config)


def with_limit(env: Env, config: EnvConfig) -> Env:
    return TimeLimit(env, config.max_episode_steps) if config.max_episode_steps else env


def corrected_and_wrapped(env: Env, config: EnvConfig) -> Env:
    require_limit(config, step_limit(env))
    if config.limit_is_truncation and config.api == "gymnasium":  # A team's flags are corrected agent by agent.
        env = LimitIsTruncation(env)
    return cast(Env, wrapped(env, config, _require_gymnasium))


def require_limit(config: EnvConfig, limit: int | None) -> None:
    if config.limit_is_truncation and limit is None:
        raise ConfigError("env.limit_is_truncation", "needs the limit: set env.max_episode_steps")


def layers(env: Env) -> Iterator[Env]:
    """Yield the wrappers around an environment, from the outside in."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def nested_envs(env: Any) -> list[Any]:
    """Return `env` and each environment inside it, from the outside in. The wrappers may be of any library."""
    found: list[Any] = []
    while hasattr(env, "step") and hasattr(env, "reset") and not any(env is one for one in found):
        found.append(env)
        own = getattr(env, "__dict__", {})
        env = next((own[name] for name in ("env", "_env", "aec_env", "gym_env") if name in own), None)
        env = found[-1].envs[0] if isinstance(found[-1], SyncVectorEnv) else env
    return found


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
            raise ConfigError("env.id", str(error) + _hint_for_id(config, error)) from None
        except TypeError as error:
            if "unexpected keyword argument" not in str(error) and "required" not in str(error):
                raise
            raise ConfigError("env.kwargs", str(error).partition(" was raised from")[0]) from None


def _hint_for_id(config: EnvConfig, error: Exception) -> str:
    name = config.name
    if "ALE" in str(error) and config.api != "atari":
        return "; an Atari game needs `api: atari`"
    if name.startswith(("open_spiel:", "classic/")):
        return "; a game in which players take turns needs `api: turn-based`"
    if re.fullmatch(r"\w[\w.]*[:.]\w+", name):
        return "; a class or a function is named by env.factory"
    if ":" in name or not isinstance(error, gym.error.UnregisteredEnv) or config.api == "atari":
        return ""
    package = re.split(r"\W", name)[0].lower()
    if package in ("minigrid", "babyai", "popgym"):
        return ""
    if package and find_spec(package):
        return f"; to import the package that registers it, write {package}:{name}"
    return f"; if a package of yours registers it, write PACKAGE:{name}"


def import_extra(module: str, extra: str, key: str = "env.id") -> Any:
    """Import a module that comes with one of rlrun's extras."""
    try:
        return import_module(module)
    except ImportError:
        raise ConfigError(key, install_hint(extra)) from None


def _from_envpool(config: EnvConfig, render_mode: str | None) -> Env:
    with blaming(f"creating {config.name}"):
        pool = EnvPool(import_extra("envpool", "envpool"), config, 1, render_mode)
    return TimeLimit(OneLane(pool), pool.step_limit) if pool.step_limit else OneLane(pool)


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
    if config.name.removeprefix("minigrid:").startswith(("MiniGrid-", "BabyAI-")):
        import_extra("minigrid", "minigrid")
    if config.name.removeprefix("popgym:").startswith("popgym-"):
        import_extra("popgym", "popgym")
    with registry_errors(config):
        _import_for_id(config.name)
        env = gym.make(config.name, **kwargs)
    if is_foraging:
        return Foraging(env, render_mode)
    return MinAtar(env) if is_minatar else env


def _import_for_id(name: str) -> None:
    """Import what `gym.make` would, so that every copy starts from the same generators and working directory."""
    package, _, own_name = name.rpartition(":")
    if package:
        import_users_module(package, follows_chdir=True)
    if isinstance(entry_point := getattr(gym.registry.get(own_name), "entry_point", None), str):
        import_users_module(entry_point.partition(":")[0], follows_chdir=True)


def _with_own_limit_as_truncation(env: Env) -> Env:
    """Replaces the step limit of Level-Based Foraging or RWARE by a TimeLimit, since they report it as termination."""
    world = env.unwrapped
    packages = (kind.__module__.partition(".")[0] for kind in type(world).__mro__)
    attribute = next((_OWN_LIMITS[package] for package in packages if package in _OWN_LIMITS), None)
    if not (attribute and (own := getattr(world, attribute, None))):
        return env
    limit = step_limit(env)
    setattr(world, attribute, (limit or own) + 1)
    return env if limit else TimeLimit(env, int(own))


def _from_factory(config: EnvConfig, render_mode: str | None) -> Env:
    made = call_factory(config, render_mode, 1 if config.api == "gymnasium" else None)
    env = _require_gymnasium(OneLane(made) if isinstance(made, VectorEnv) else made, config.name, "env.factory")
    if render_mode:
        set_render_mode(env, render_mode)
    if config.max_episode_steps or config.wrappers:
        parameters = inspect.signature(env.reset).parameters
        if "options" not in parameters and all(one.kind != one.VAR_KEYWORD for one in parameters.values()):
            env = ResetWithoutOptions(env)
    return with_limit(env, config)


def _require_gymnasium(env: Any, maker: str, key: str) -> Env:
    env = from_old_gym(env, key)
    if not isinstance(env, gym.Env):
        is_vector = hasattr(env, "num_envs")
        hint = (
            "; return one environment, or a gymnasium.vector.VectorEnv"
            if is_vector
            else "; see env.api for other kinds"
        )
        problem = f"{maker.rpartition(':')[2]} returned {type(env).__name__}, not a gymnasium.Env"
        raise ConfigError(key, problem + hint * (key == "env.factory"))
    return env


def takes_render_mode(config: EnvConfig) -> bool:
    """Whether the mode is an argument of the constructor. If it is not, it is set as an attribute."""
    return bool(config.id) or "render_mode" in _parameters_of_factory(config)


def _parameters_of_factory(config: EnvConfig) -> set[str]:
    return set(inspect.signature(load_reference(config.name, "env.factory")).parameters)


def set_render_mode(env: Any, render_mode: str) -> None:
    world = getattr(env, "unwrapped", env)
    world.render_mode = render_mode
    if isinstance(world, OneLane | SyncVectorEnv):
        for inner in [world.env] if isinstance(world, OneLane) else world.envs:
            set_render_mode(inner, render_mode)


def listed_render_modes(metadata: Mapping[str, Any] | None) -> tuple[str, ...]:
    """Reads `render_modes`, or `render.modes` as the old gym called it."""
    return tuple((metadata or {}).get("render_modes") or (metadata or {}).get("render.modes") or ())


def find_method(env: Any, name: str) -> Any:
    """Looks through an adapter and the wrappers of any library, from the outside in. Gives None if none has it."""
    seen: list[Any] = []
    while not any(env is one for one in seen):
        if callable(found := getattr(env, name, None)):
            return found
        seen.append(env)
        env = getattr(env, "env", getattr(env, "unwrapped", env))
    return None


def call_factory(config: EnvConfig, render_mode: str | None, lanes: int | None = None) -> Any:
    """A factory with a `num_envs` parameter is given `lanes`, and the step limit if it takes that too."""
    factory = load_reference(config.name, "env.factory", follows_chdir=True)
    kwargs = config.kwargs | ({"render_mode": render_mode} if render_mode and takes_render_mode(config) else {})
    if lanes and "num_envs" in _parameters_of_factory(config):
        kwargs = {"num_envs": lanes} | kwargs
        if config.max_episode_steps and vector_form_takes_limit(config):
            kwargs["max_episode_steps"] = config.max_episode_steps
    return call(factory, (), kwargs, "env.kwargs")


def wrapped(env: Any, config: EnvConfig, check: Callable[[Any, str, str], Any] = lambda env, *_: env) -> Any:
    for index, entry in enumerate(config.wrappers):
        wrapper = entry if isinstance(entry, Wrapper) else Wrapper(entry)
        key = f"env.wrappers[{index}]"
        env = check(call(load_reference(wrapper.type, key), (env,), wrapper.kwargs, key), wrapper.type, key)
    return env
