"""OpenSpiel's games, named as `open_spiel:connect_four`. rlrun draws their chance."""

import random
import re
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.config.schema import EnvConfig
from rlrun.envs.conventions import call_env
from rlrun.envs.games.game import Game, Move, Turn
from rlrun.envs.making.make import import_extra
from rlrun.envs.reading.spaces import member_of
from rlrun.errors import ConfigError
from rlrun.spaces.task import Member

PREFIX = "open_spiel:"
UCT_C, _TREE_MB = 2.0, 1000


class OpenSpielGame(Game):
    """Where a game hides something, a player sees its information state, which is all that it has seen so far."""

    is_stock = True

    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        super().__init__(config, render_mode)
        self._pyspiel = import_extra("pyspiel", "open-spiel")
        game = _load(self._pyspiel, config)
        if game.get_type().dynamics.name == "SIMULTANEOUS":  # They move in turn, and none sees the others' moves.
            game = self._pyspiel.convert_to_turn_based(game)
        self.env = game
        kind = game.get_type()
        if kind.dynamics.name != "SEQUENTIAL" or kind.chance_mode.name == "SAMPLED_STOCHASTIC":
            has_turns = kind.dynamics.name == "SEQUENTIAL"
            problem = "draws its own chance, which follows no seed" if has_turns else "is a mean-field game"
            raise ConfigError("env.id", f"{config.name} {problem}, and rlrun cannot play it")
        self.hides_nothing = kind.information.name == "PERFECT_INFORMATION"
        self.suits_negamax = self.hides_nothing and kind.utility.name == "ZERO_SUM"
        is_shown = self.hides_nothing and kind.provides_observation_tensor
        recalls = kind.provides_information_state_tensor and not is_shown
        self._tensor = "information_state_tensor" if recalls else "observation_tensor"
        self._shape = ()
        self._players = game.num_players()
        with suppress(self._pyspiel.SpielError):  # Some games promise a tensor that they lack.
            self._shape = tuple(getattr(game, f"{self._tensor}_shape")())
        if not (self._shape and (recalls or kind.provides_observation_tensor)):
            remedy = "write a Gymnasium or PettingZoo environment around it that does, and name that in env.factory"
            raise ConfigError("env.id", f"{config.name} gives no observation as numbers; {remedy}")

    def members(self) -> list[Member]:
        actions = spaces.Discrete(self.env.num_distinct_actions())
        return [member_of(seat, sees, actions, self.config) for seat, sees in enumerate(self.observation_spaces())]

    def observation_spaces(self) -> list[Any]:
        return [spaces.Box(-np.inf, np.inf, self._shape, np.float32)] * self._players

    def deal(self, seed: int) -> Turn | None:
        self._state = self.env.new_initial_state()
        self._returns = [0.0] * self._players
        self._dice = random.Random(seed)
        return self._next_turn()

    def step(self, action: Any) -> Move:
        call_env("apply_action", self._state.apply_action, action)
        turn = self._next_turn()
        before = self._returns
        self._returns = self._state.returns()
        rewards = [now - then for now, then in zip(self._returns, before, strict=True)]
        return Move(turn, rewards, [turn is None] * self._players, turn is None)

    def observe(self, player: int) -> Any:
        return self._seen_in(self._state, player)

    def turn_in(self, state: Any) -> Turn:
        player = state.current_player()
        return Turn(player, self._seen_in(state, player), state.legal_actions_mask())

    def nash_conv(self, policy: dict[str, list[tuple[int, float]]]) -> float:
        """Sums what each player gains by its best reply. `policy` has the moves' chances in each information state."""
        return float(self._pyspiel.nash_conv(self.env, policy))

    def search(self, simulations: int, seed: int) -> int:
        """Gives the move of OpenSpiel's own MCTS, with one random rollout a simulation and solving on."""
        rollouts = self._pyspiel.RandomRolloutEvaluator(1, seed)
        bot = self._pyspiel.MCTSBot(self.env, rollouts, UCT_C, simulations, _TREE_MB, True, seed, False)
        return int(call_env("OpenSpiel's MCTS", bot.step, self._state))

    def picture(self, player: int) -> str | None:
        if self.hides_nothing or self._state.is_terminal():
            return self.render()
        kind = self.env.get_type()
        if kind.provides_information_state_string:
            return str(self._state.information_state_string(player))
        return str(self._state.observation_string(player)) if kind.provides_observation_string else None

    def name_of(self, action: Any) -> str:
        return str(self._state.action_to_string(action))

    def set_render_mode(self, mode: str) -> None:
        self.render_mode = mode

    def metadata(self) -> Mapping[str, Any]:
        return {"render_modes": ["ansi"], "render_fps": 2}

    def render(self) -> str:
        return str(self._state)

    def _next_turn(self) -> Turn | None:
        state = self._state
        while state.is_chance_node():
            outcomes, chances = zip(*state.chance_outcomes(), strict=True)
            state.apply_action(self._dice.choices(outcomes, chances)[0])
        return None if state.current_player() < 0 else self.turn_in(state)

    def _seen_in(self, state: Any, player: int) -> Any:
        return np.array(getattr(state, self._tensor)(player), np.float32).reshape(self._shape)


def _load(pyspiel: Any, config: EnvConfig) -> Any:
    text = config.name.removeprefix(PREFIX)
    if not set(re.findall(r"(?:^|game=)(\w+)", text)) <= set(pyspiel.registered_names()):
        import_extra("open_spiel.python.games", "open-spiel")  # The import registers the games written in Python.
    if (name := text.partition("(")[0]) not in pyspiel.registered_names():
        similar = get_close_matches(name, pyspiel.registered_names(), 1)
        raise ConfigError("env.id", f"OpenSpiel has no game {name!r}" + "".join(f"; try {one}" for one in similar))
    if name == "chat_game":  # Loading it by its name crashes the process.
        raise ConfigError("env.id", f"{config.name} is played with a language model, and rlrun cannot play it")
    try:
        given = {key: value for key, value in pyspiel.game_parameters_from_string(text).items() if key != "name"}
        return pyspiel.load_game(name, given | config.kwargs)
    except (pyspiel.SpielError, TypeError, LookupError, ValueError) as error:
        problem = str(error).splitlines()[0]
        if "Available parameters" not in problem:
            (kind,) = (kind for kind in pyspiel.registered_games() if kind.short_name == name)
            remedy = f"give its parameters in env.kwargs, which are {', '.join(kind.parameter_specification) or 'none'}"
            problem = f"OpenSpiel cannot load {name} ({problem}); {remedy}"
        raise ConfigError("env.kwargs" if config.kwargs else "env.id", problem) from None
