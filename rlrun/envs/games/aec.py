"""PettingZoo's AEC API."""

from collections.abc import Mapping
from typing import Any

from rlrun.config.schema import EnvConfig
from rlrun.envs.conventions import ConventionError, call_env, described, reward_of
from rlrun.envs.games.game import Game, Move, Turn
from rlrun.envs.pettingzoo_ids import OTHER_API, make_pettingzoo
from rlrun.envs.task import member_of
from rlrun.errors import ConfigError
from rlrun.spaces.actions import MASK_KEY, mask_in
from rlrun.spaces.task import Member

_OPEN_ZERO_SUM = tuple(f"pettingzoo.classic.{name}." for name in ("tictactoe", "connect_four", "chess", "go"))
_TABLES = ("rewards", "terminations", "truncations", "infos")


class AecGame(Game):
    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        super().__init__(config, render_mode)
        self.env = env = make_pettingzoo(config, render_mode, "aec")
        self._names = list(getattr(env, "possible_agents", ()))
        if not self._names:
            raise ConfigError(config.name_key, f"{config.name} has no possible_agents, which an AECEnv must list")
        if not hasattr(env, "observe"):
            raise ConfigError(config.name_key, f"{config.name} {OTHER_API['aec']}")
        if type(getattr(env, "unwrapped", env)).__module__.startswith(_OPEN_ZERO_SUM) and config.id:
            self.suits_negamax = None if config.wrappers else True
        if render_mode:
            self.set_render_mode(render_mode)

    def members(self) -> list[Member]:
        spaces = zip(self._names, self.observation_spaces(), strict=True)
        return [
            member_of(name, sees, call_env("action_space", self.env.action_space, name), self.config)
            for name, sees in spaces
        ]

    def observation_spaces(self) -> list[Any]:
        return [call_env("observation_space", self.env.observation_space, name) for name in self._names]

    def reset(self, seed: int) -> Turn:
        call_env("reset", self.env.reset, seed=seed)
        self._gone: set[Any] = set()
        return self._turn(self._tables()[3])

    def step(self, action: Any) -> Move:
        """`rewards` holds what the last step paid, and the step that removes a player clears it."""
        call_env("step", self.env.step, action)
        rewards, terminated, truncated, infos = self._tables()
        paid = [reward_of(name, rewards.get(name, 0.0)) for name in self._names]
        terminal = [bool(terminated.get(name)) and name not in self._gone for name in self._names]
        if not (any(terminated.values()) or any(truncated.values())):
            return Move(self._turn(infos), paid, terminal, False)
        self._gone |= {name for name in self._names if terminated.get(name) or truncated.get(name)}
        if self._gone.issuperset(self.env.agents):
            waiting = self.env.agent_selection
            is_cut_off = truncated.get(waiting) and not terminated.get(waiting)
            return Move(self._turn(infos) if is_cut_off else None, paid, terminal, True, list(infos.values()))
        for _ in self._names:
            if self.env.agent_selection not in self._gone:
                return Move(self._turn(self._tables()[3]), paid, terminal, False)
            call_env("step", self.env.step, None)
        raise ConventionError("agent_selection", repr(self.env.agent_selection), "a player who is still in the game")

    def observe(self, player: int) -> Any:
        return call_env("observe", self.env.observe, self._names[player])

    def _tables(self) -> list[Mapping[Any, Any]]:
        tables = [getattr(self.env, name, None) for name in _TABLES]
        for name, table in zip(_TABLES, tables, strict=True):
            if type(table) is not dict and not isinstance(table, Mapping):
                raise ConventionError(name, described(table), "a dict with an entry for each player")
        return tables  # type: ignore[return-value]

    def _turn(self, infos: Mapping[Any, Any]) -> Turn:
        if (name := getattr(self.env, "agent_selection", None)) not in self._names:
            raise ConventionError("agent_selection", repr(name), f"one of the possible_agents {self._names}")
        mask = mask_in(obs := self.observe(player := self._names.index(name)))
        return Turn(player, obs, (infos.get(name) or {}).get(MASK_KEY) if mask is None else mask)
