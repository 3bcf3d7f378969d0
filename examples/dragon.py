"""A small game in the `mappo` convention, to copy for your own: `rlrun train configs/dragon.yaml`.

Knights walk down a corridor to a dragon. It shows which cell it will burn next, and a knight who ends the turn
there loses a life. Only a knight in cell 0 can strike. The team earns 1 for all of the dragon's health, in parts,
and 1 more for the kill.
"""

import numpy as np
from gymnasium.spaces import Discrete

WAIT, ADVANCE, RETREAT, STRIKE = range(4)
CELLS = 4
LIVES = 2
TURNS = 40


class Dragon:
    def __init__(self, knights: int = 3, health: int = 20) -> None:
        self.knights = knights
        self.full_health = health
        self.action_space = Discrete(4)  # or a list, with one for each agent
        self.seed(0)

    def seed(self, seed: int) -> None:
        """Called before each reset. Take all chance from it, and a run resumes exactly."""
        self.random = np.random.default_rng(seed)

    def reset(self, episode: int) -> tuple:
        """`episode` counts from 0, for a curriculum."""
        self.cells = self.random.integers(1, CELLS, self.knights)
        self.lives = np.full(self.knights, LIVES)
        self.health = self.full_health
        self.turn = 0
        self.aim()
        return self.observe(), self.lives > 0, self.available_actions()

    def step(self, actions: np.ndarray) -> tuple:
        damage = min(int(np.sum(actions == STRIKE)), self.health)
        self.health -= damage
        self.cells = self.cells + (actions == RETREAT) - (actions == ADVANCE)
        self.lives = np.maximum(self.lives - (self.cells == self.target) * (self.health > 0), 0)
        self.turn += 1
        self.aim()

        alive = self.lives > 0
        won = self.health == 0
        timed_out = self.turn == TURNS and not won
        rewards = np.full(self.knights, damage / self.full_health + won)  # a copy for each: `team_reward: mean`
        dones = ~alive | won | timed_out
        bad_mask = np.full(self.knights, not timed_out)
        return self.observe(), rewards, dones, {"is_success": won}, alive, bad_mask, self.available_actions()

    def aim(self) -> None:
        self.target = self.random.integers(CELLS)

    def observe(self) -> dict[str, np.ndarray]:
        """The first axis is the agent."""
        return {
            "cell": np.eye(CELLS)[self.cells],
            "lives": self.lives / LIVES,
            "dragon": np.tile([*np.eye(CELLS)[self.target], self.health / self.full_health], (self.knights, 1)),
        }

    def available_actions(self) -> np.ndarray:
        available = np.ones((self.knights, 4), int)
        available[:, ADVANCE] = self.cells > 0
        available[:, RETREAT] = self.cells < CELLS - 1
        available[:, STRIKE] = self.cells == 0
        available[self.lives == 0, ADVANCE:] = 0  # the dead can only wait
        return available

    def get_global_state(self) -> dict[str, np.ndarray]:
        """Gives the state that QMIX's mixer reads. The other learners do not use it."""
        seen = self.observe()
        return {"cells": seen["cell"], "lives": seen["lives"], "dragon": seen["dragon"][0]}

    def render(self, mode: str = "ansi") -> str:
        fire = "".join("^" if cell == self.target else " " for cell in range(CELLS))
        rows = [
            "".join(("K" if lives else "x") if cell == own else "." for cell in range(CELLS)) + " " + "*" * lives
            for own, lives in zip(self.cells, self.lives, strict=True)
        ]
        return "\n".join([f"dragon: {self.health}", *rows, fire])
