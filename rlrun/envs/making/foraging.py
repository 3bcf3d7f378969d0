"""A wrapper that makes Level-Based Foraging forget its players' positions at a reset, and draw without OpenGL."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

CELL_PIXELS = 48
_COLOURS = {"F": "#d9541e", "P": "#2f6fb0"}


class Foraging(gym.Wrapper[Any, Any, Any, Any]):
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
