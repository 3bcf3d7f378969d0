"""MinAtar's games, which need registering, remember their last action, and draw in floats."""

from typing import Any

import gymnasium as gym
import numpy as np

from rlrun.errors import ConfigError, install_hint

PIXELS_A_CELL = 24


def register_minatar() -> None:
    try:
        from minatar.gym import register_envs
    except ImportError:
        raise ConfigError("env.id", install_hint("atari")) from None
    if "MinAtar/Breakout-v1" not in gym.registry:
        register_envs()


class MinAtar(gym.Wrapper[Any, Any, Any, Any]):
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # Sticky actions would repeat the last episode's final one, and then no seed could rebuild this episode.
        self.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        colours = np.rint(255 * np.asarray(self.env.render())).astype(np.uint8)
        return colours.repeat(PIXELS_A_CELL, axis=0).repeat(PIXELS_A_CELL, axis=1)
