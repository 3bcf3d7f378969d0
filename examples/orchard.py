"""A pygame game that is played from its own screen of 600 by 400 pixels: catch the apples, and no bombs.

Twelve things fall, one at a time and at a slant. An apple pays 1 and a bomb -1, so the best return is 8.
"""

from typing import Any

import gymnasium as gym
import numpy as np
import pygame
from gymnasium import spaces

WIDTH, HEIGHT, GROUND = 600, 400, 360
APPLES, BOMBS = 8, 4
FALL, RUN, REACH = 30, 50, 55  # pixels: a step of a thing and of the basket, and half of the basket
RADIUS = 14


class Orchard(gym.Env[np.ndarray, int]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012
    observation_space = spaces.Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
    action_space = spaces.Discrete(3)

    def __init__(self) -> None:
        self.screen = pygame.Surface((WIDTH, HEIGHT))
        self.scenery = self.screen.copy()
        for y in range(HEIGHT):
            pygame.draw.line(self.scenery, (90 + y // 4, 160 + y // 6, 235), (0, y), (WIDTH, y))
        pygame.draw.rect(self.scenery, (70, 140, 60), (0, GROUND + 15, WIDTH, HEIGHT))
        pygame.draw.circle(self.scenery, (250, 225, 120), (520, 60), 35)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.prizes = self.np_random.permutation([1] * APPLES + [-1] * BOMBS).tolist()
        self.basket = WIDTH // 2
        self._drop()
        return self.render(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.basket = min(max(self.basket + RUN * (action - 1), RUN), WIDTH - RUN)
        self.x += self.drift
        self.y += FALL
        if not RADIUS < self.x < WIDTH - RADIUS:
            self.drift = -self.drift
        reward = 0
        if self.y >= GROUND:
            reward = self.prizes.pop() * (abs(self.x - self.basket) <= REACH)
            self._drop()
        return self.render(), float(reward), not self.prizes, False, {}

    def render(self) -> np.ndarray:
        self.screen.blit(self.scenery, (0, 0))
        pygame.draw.rect(self.screen, (120, 70, 30), (self.basket - REACH, GROUND - 5, 2 * REACH, 25), border_radius=8)
        if self.prizes:
            pygame.draw.circle(
                self.screen, (215, 35, 35) if self.prizes[-1] > 0 else (40, 40, 45), (self.x, self.y), RADIUS
            )
        return np.frombuffer(pygame.image.tobytes(self.screen, "RGB"), np.uint8).reshape(HEIGHT, WIDTH, 3)

    def _drop(self) -> None:
        self.x = int(self.np_random.integers(2 * RADIUS, WIDTH - 2 * RADIUS))
        self.y = 0
        self.drift = int(self.np_random.integers(-10, 11))
