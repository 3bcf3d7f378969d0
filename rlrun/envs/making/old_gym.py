"""Environments of the old `gym` package, which run through Shimmy."""

import inspect
from typing import Any

from rlrun.errors import ConfigError


def is_old_gym(env: Any) -> bool:
    return any((kind.__module__, kind.__name__) == ("gym.core", "Env") for kind in type(env).__mro__)


def from_old_gym(env: Any, key: str) -> Any:
    """Adapt either of gym's APIs. The newer one, of gym 0.26, is known by the `seed` that its `reset` takes."""
    try:
        from shimmy import GymV21CompatibilityV0, GymV26CompatibilityV0
    except ImportError:
        remedy = "`pip install shimmy`, and rlrun adapts it; or derive the class from gymnasium.Env"
        raise ConfigError(key, f"{type(env).__name__} is an environment of the old gym package: {remedy}") from None
    if "seed" in inspect.signature(env.unwrapped.reset).parameters:
        return GymV26CompatibilityV0(env=env)
    if not hasattr(env, "seed"):  # Shimmy calls it at each reset, and gym 0.26 dropped it from the base class.
        env.seed = lambda seed: None
    return GymV21CompatibilityV0(env=env)
