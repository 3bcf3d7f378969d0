"""A wrapper that makes MinAtar's games forget their last action at a reset, and render as uint8."""

from typing import Any

import gymnasium as gym
import numpy as np

CELL_PIXELS = 24


class MinAtar(gym.Wrapper[Any, Any, Any, Any]):
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # Sticky actions would repeat the last episode's final one, and then no seed could rebuild this episode.
        self.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        colours = np.rint(255 * np.asarray(self.env.render())).astype(np.uint8)
        return colours.repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)
