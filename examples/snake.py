"""Snake on a board of 10 by 10, as a compiled environment. Each apple pays 1, and a crash ends the game."""

import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw

import rlrun

SIDE = 10
CELLS = SIDE * SIDE
SIGHT = 3  # cells on each side of the head
STARVES_AFTER = 200  # steps without an apple
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down and left, as a row and a column
CELL_PIXELS = 24

# The state's first entries say for how many more steps the snake lies on each cell. These follow.
HEAD, HEADING, LENGTH, APPLE, HUNGER = range(CELLS, CELLS + 5)


def place_apple(state: np.ndarray, rng: np.ndarray) -> None:
    """Takes each free cell with the same chance."""
    skipped = int(rlrun.uniform(rng) * (CELLS - state[LENGTH]))
    for cell in range(CELLS):
        skipped -= state[cell] == 0
        if skipped < 0:
            state[APPLE] = cell
            return


def cell_at(state: np.ndarray, ahead: int, right: int) -> int:
    """Gives the cell at that distance from the head, as the snake sees it, or -1 beyond the wall."""
    down, across = MOVES[int(state[HEADING])]
    row = int(state[HEAD]) // SIDE + ahead * down + right * across
    column = int(state[HEAD]) % SIDE + ahead * across - right * down
    return row * SIDE + column if 0 <= row < SIDE and 0 <= column < SIDE else -1


class Snake(rlrun.CompiledEnv):
    """The actions turn left, go straight on, and turn right. The snake sees what lies near its head, and the apple."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    observation_space = spaces.Box(-SIDE, CELLS, ((2 * SIGHT + 1) ** 2 + 4,))
    action_space = spaces.Discrete(3)
    state_size = CELLS + 5

    @staticmethod
    def initial(state: np.ndarray, rng: np.ndarray) -> None:
        state[HEAD] = middle = SIDE // 2 * (SIDE + 1)
        state[HEADING] = int(4 * rlrun.uniform(rng))
        state[middle] = state[LENGTH] = 1
        place_apple(state, rng)

    @staticmethod
    def transition(state: np.ndarray, action: int, rng: np.ndarray) -> tuple[float, bool]:
        state[HEADING] = (state[HEADING] + action - 1) % 4
        head = cell_at(state, 1, 0)
        if head < 0 or state[head] > 1:
            return 0.0, True
        eats = head == state[APPLE]
        if not eats:
            for cell in range(CELLS):
                state[cell] = max(state[cell] - 1, 0)
        state[LENGTH] += eats
        state[HUNGER] = 0 if eats else state[HUNGER] + 1
        state[HEAD] = head
        state[head] = state[LENGTH]
        if eats:
            place_apple(state, rng)
        return float(eats), state[LENGTH] == CELLS or state[HUNGER] == STARVES_AFTER

    @staticmethod
    def observation(state: np.ndarray, obs: np.ndarray) -> None:
        """A cell counts as blocked if the snake will still lie there when the head could reach it."""
        index = 0
        for ahead in range(-SIGHT, SIGHT + 1):
            for right in range(-SIGHT, SIGHT + 1):
                cell = cell_at(state, ahead, right)
                obs[index] = cell < 0 or state[cell] > abs(ahead) + abs(right)
                index += 1
        down, across = MOVES[int(state[HEADING])]
        rows = state[APPLE] // SIDE - state[HEAD] // SIDE
        columns = state[APPLE] % SIDE - state[HEAD] % SIDE
        obs[index] = rows * down + columns * across
        obs[index + 1] = rows * across - columns * down
        obs[index + 2] = state[LENGTH]
        obs[index + 3] = state[HUNGER] / STARVES_AFTER

    def render(self) -> np.ndarray:
        picture = Image.new("RGB", (SIDE * CELL_PIXELS,) * 2, "#f3f1ea")
        pen = ImageDraw.Draw(picture)
        centres = [(CELL_PIXELS * (cell % SIDE + 0.5), CELL_PIXELS * (cell // SIDE + 0.5)) for cell in range(CELLS)]
        body = sorted(np.flatnonzero(self.state[:CELLS]), key=self.state.__getitem__)
        pen.line([centres[cell] for cell in body], "#2f6fb0", CELL_PIXELS * 2 // 3, "curve")
        for entry, colour in ((APPLE, "#d9541e"), (HEAD, "#17406b")):
            x, y = centres[int(self.state[entry])]
            pen.ellipse((x - 10, y - 10, x + 10, y + 10), colour)
        return np.asarray(picture)
