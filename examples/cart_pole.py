"""A pole on a cart as a compiled environment, with the physics of Barto et al. (1983) and CartPole-v1's constants."""

import math

import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw

import rlrun

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_LENGTH = 0.5
PUSH = 10.0
TICK = 0.02  # seconds
TRACK_END = 2.4
FALLEN = math.radians(12)


class CartPole(rlrun.CompiledEnv):
    """The state is the cart's place and speed, and the pole's angle and spin."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012
    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Discrete(2)
    state_size = 4

    @staticmethod
    def initial(state: np.ndarray, rng: np.ndarray) -> None:
        for index in range(4):
            state[index] = 0.1 * rlrun.uniform(rng) - 0.05

    @staticmethod
    def transition(state: np.ndarray, action: int, rng: np.ndarray) -> tuple[float, bool]:
        speed, angle, spin = state[1], state[2], state[3]
        sine, cosine = math.sin(angle), math.cos(angle)
        drive = ((PUSH if action else -PUSH) + POLE_MASS * HALF_LENGTH * spin * spin * sine) / TOTAL_MASS
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * cosine * cosine / TOTAL_MASS)
        twist = (GRAVITY * sine - cosine * drive) / inertia
        state[0] += TICK * speed
        state[1] += TICK * (drive - POLE_MASS * HALF_LENGTH * twist * cosine / TOTAL_MASS)
        state[2] += TICK * spin
        state[3] += TICK * twist
        return 1.0, abs(state[0]) > TRACK_END or abs(state[2]) > FALLEN

    @staticmethod
    def observation(state: np.ndarray, obs: np.ndarray) -> None:
        for index in range(4):
            obs[index] = state[index]

    def render(self) -> np.ndarray:
        picture = Image.new("RGB", (540, 200), "white")
        pen = ImageDraw.Draw(picture)
        x, angle = 270 + 100 * self.state[0], self.state[2]
        pen.line((30, 160, 510, 160), "#999999")
        pen.rectangle((x - 25, 148, x + 25, 172), "#2f6fb0")
        pen.line((x, 150, x + 100 * math.sin(angle), 150 - 100 * math.cos(angle)), "#d9541e", 7)
        return np.asarray(picture)
