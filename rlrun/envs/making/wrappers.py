"""Wrappers that make other packages' environments follow Gymnasium's API and their seeds."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from rlrun.errors import ConfigError

CELL_PIXELS = 48
MINATAR_CELL_PIXELS = 24
_COLOURS = {"F": "#d9541e", "P": "#2f6fb0"}


class LimitIsTruncation(gym.Wrapper[Any, Any, Any, Any]):
    """Corrects an environment that reports its own step limit as termination."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated and not truncated, truncated, info


class ResetWithoutOptions(gym.Wrapper[Any, Any, Any, Any]):
    """Lets Gymnasium's wrappers, which always pass `options` on, wrap an environment that does not take them."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed)


class Foraging(gym.Wrapper[Any, Any, Any, Any]):
    """Makes Level-Based Foraging forget its players' positions at a reset, and draw without OpenGL."""

    def __init__(self, env: gym.Env[Any, Any], render_mode: str | None) -> None:
        super().__init__(env)
        self.metadata = {**env.metadata, "render_modes": ["ansi", "rgb_array"]}
        self._mode = render_mode
        self._world: Any = env.unwrapped

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # Spawning avoids the last episode's positions, and then no seed could rebuild this one.
        for player in self._world.players:
            player.position = None
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        """Draw the players (P) and the food (F), each with its level."""
        rows, columns = self._world.field.shape
        things = {cell: f"F{level}" for cell, level in np.ndenumerate(self._world.field) if level}
        things |= {tuple(player.position): f"P{player.level}" for player in self._world.players}
        if self._mode == "ansi":
            return "\n".join(" ".join(things.get((y, x), " .") for x in range(columns)) for y in range(rows))
        picture = Image.new("RGB", (columns * CELL_PIXELS, rows * CELL_PIXELS), "white")
        pen = ImageDraw.Draw(picture)
        for y, x in np.ndindex(rows, columns):
            thing = things.get((y, x), "")
            corners = np.array([x, y, x + 1, y + 1]) * CELL_PIXELS
            pen.rectangle(corners.tolist(), _COLOURS.get(thing[:1]), "#cccccc")
            pen.text((corners[:2] + CELL_PIXELS // 2).tolist(), thing, "white", anchor="mm", font_size=20)
        return np.asarray(picture)


class MinAtar(gym.Wrapper[Any, Any, Any, Any]):
    """Makes MinAtar's games forget their last action at a reset, and render as uint8."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # Sticky actions would repeat the last episode's final one, and then no seed could rebuild this episode.
        self.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        colours = np.rint(255 * np.asarray(self.env.render())).astype(np.uint8)
        return colours.repeat(MINATAR_CELL_PIXELS, axis=0).repeat(MINATAR_CELL_PIXELS, axis=1)


def from_old_gym(env: Any, key: str) -> Any:
    """Adapts an environment of the old `gym` through Shimmy. From gym 0.26 on, its `reset` takes a `seed`."""
    if not any((kind.__module__, kind.__name__) == ("gym.core", "Env") for kind in type(env).__mro__):
        return env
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
