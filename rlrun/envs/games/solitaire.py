"""One of OpenSpiel's games for one player, as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlrun.config.schema import EnvConfig
from rlrun.envs.games.open_spiel import PREFIX, OpenSpielGame
from rlrun.envs.making.make import Env, corrected_and_wrapped, make_env, with_limit
from rlrun.errors import ConfigError
from rlrun.spaces.actions import MASK_KEY


def make_single(config: EnvConfig, render_mode: str | None = None) -> Env:
    """Build any environment of `api: gymnasium`."""
    if not (config.id and config.id.startswith(PREFIX)):
        return make_env(config, render_mode)
    return corrected_and_wrapped(with_limit(Solitaire(config, render_mode), config), config)


class Solitaire(gym.Env[Any, Any]):
    def __init__(self, config: EnvConfig, render_mode: str | None) -> None:
        self._game = game = OpenSpielGame(config, render_mode)
        if game.env.num_players() > 1:
            raise ConfigError("env.id", f"{config.name} has several players, and needs `api: turn-based`")
        self.metadata = dict(game.metadata())
        self.render_mode = render_mode
        self.observation_space = spaces.flatten_space(game.observation_spaces()[0])
        self.action_space = spaces.Discrete(game.env.num_distinct_actions())

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        turn = self._game.reset(int(self.np_random.integers(1 << 62)))
        return np.ravel(turn.obs), {MASK_KEY: turn.mask}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        move = self._game.step(int(action))
        info = {MASK_KEY: move.next.mask} if move.next else {}
        return np.ravel(move.next.obs if move.next else self._game.observe(0)), move.rewards[0], move.ended, False, info

    def render(self) -> Any:
        return self._game.render()
