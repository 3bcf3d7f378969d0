"""PettingZoo's AEC API."""

from collections.abc import Mapping
from typing import Any

from rlrun.config.schema import EnvConfig
from rlrun.envs.adapter import PettingZooAdapter
from rlrun.envs.conventions import ConventionError, call_env, described
from rlrun.envs.games.game import Game, Move, Turn
from rlrun.envs.games.payments import Payments
from rlrun.envs.making.pettingzoo_ids import OTHER_API, make_pettingzoo
from rlrun.errors import ConfigError
from rlrun.spaces.actions import MASK_KEY, mask_in

_OPEN_ZERO_SUM = tuple(f"pettingzoo.classic.{name}." for name in ("tictactoe", "connect_four", "chess", "go"))
_LAST_FIELDS = ("observation", "reward", "termination", "truncation", "info")
_TABLES = ("rewards", "terminations", "truncations", "infos")


class AecGame(PettingZooAdapter, Game):
    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        super().__init__(config, render_mode)
        env = make_pettingzoo(config, render_mode, "aec")
        self._take_env(env, "an AECEnv")
        if not hasattr(env, "observe"):
            raise ConfigError(config.name_key, f"{config.name} {OTHER_API['aec']}")
        if type(getattr(env, "unwrapped", env)).__module__.startswith(_OPEN_ZERO_SUM) and config.id:
            self.suits_negamax = None if config.wrappers else True
            self.hides_nothing = not config.wrappers
        # PettingZoo's own `last` reads the tables, so only one that replaces it needs calling.
        last = getattr(env, "last", None)
        self._has_own_last = callable(last) and getattr(last, "__qualname__", "") != "AECEnv.last"

    def deal(self, seed: int) -> Turn | None:
        call_env("reset", self.env.reset, seed=seed)
        self._gone: set[Any] = set()
        self._payments = Payments(self._names)
        _, terminated, truncated, infos = self._tables()
        return None if self._has_ended(terminated, truncated) else self._next_turn(infos)

    def step(self, action: Any) -> Move:
        """Reads `rewards` right after the move, since the step that removes a player clears it."""
        call_env("step", self.env.step, action)
        rewards, terminated, truncated, infos = self._tables()
        self._payments.add(rewards)
        terminal = [bool(terminated.get(name)) and name not in self._gone for name in self._names]
        if not self._has_ended(terminated, truncated):
            turn = self._next_turn(infos)
            return Move(turn, self._payments.take(), terminal, False)
        waiting = self.env.agent_selection
        last_infos = list(infos.values())
        cut_off = self._turn(infos) if truncated.get(waiting) and not terminated.get(waiting) else None
        self._settle_all(but=waiting if cut_off else None)
        return Move(cut_off, self._payments.take(), terminal, True, last_infos)

    def observe(self, player: int) -> Any:
        return call_env("observe", self.env.observe, self._names[player])

    def _tables(self) -> list[Mapping[Any, Any]]:
        tables = [getattr(self.env, name, None) for name in _TABLES]
        for name, table in zip(_TABLES, tables, strict=True):
            if type(table) is not dict and not isinstance(table, Mapping):
                raise ConventionError(name, described(table), "a dict with an entry for each player")
        return tables  # type: ignore[return-value]

    def _has_ended(self, terminated: Mapping[Any, Any], truncated: Mapping[Any, Any]) -> bool:
        """Notes who has left, and gives whether all have."""
        if not (any(terminated.values()) or any(truncated.values())):
            return False
        self._gone |= {name for name in self._names if terminated.get(name) or truncated.get(name)}
        return self._gone.issuperset(self.env.agents)

    def _next_turn(self, infos: Mapping[Any, Any]) -> Turn:
        """Gives the next turn, after stepping out the players who have left."""
        for _ in self._names:
            if not self._gone or self.env.agent_selection not in self._gone:
                return self._turn(infos)
            self._last()
            call_env("step", self.env.step, None)
            infos = self._tables()[3]
        raise ConventionError("agent_selection", repr(self.env.agent_selection), "a player who is still in the game")

    def _turn(self, infos: Mapping[Any, Any]) -> Turn:
        player, shown = self._last()
        obs, info = shown or (self.observe(player), infos.get(self._names[player]))
        mask = mask_in(obs)
        return Turn(player, obs, (info or {}).get(MASK_KEY) if mask is None else mask)

    def _last(self) -> tuple[int, tuple[Any, Any] | None]:
        """Settles the selected player's rewards. Gives its seat, and the observation and info of a custom `last()`."""
        if (name := getattr(self.env, "agent_selection", None)) not in self._names:
            raise ConventionError("agent_selection", repr(name), f"one of the possible_agents {self._names}")
        player = self._names.index(name)
        if not self._has_own_last:
            self._payments.settle(player, self._cumulative())
            return player, None
        obs, reward, terminated, truncated, info = call_env("last", self.env.last, returns=_LAST_FIELDS)
        if (terminated or truncated) and name not in self._gone:
            expected = "the flags of `terminations` and `truncations`; end the game there, or set env.max_episode_steps"
            raise ConventionError("last()", f"an end for {name!r}", expected)
        self._payments.settle(player, self._cumulative(), reward)
        return player, (obs, info)

    def _settle_all(self, but: Any) -> None:
        """Settles the rewards at the game's end. A custom `last()` reports one player, so each is stepped out."""
        waiting = [name for name in self.env.agents if name != but]
        for _ in range(len(self._names) * self._has_own_last):
            if (name := self.env.agent_selection) in waiting:
                self._last()
                waiting.remove(name)
            if not waiting:
                break
            call_env("step", self.env.step, None)
        for name in waiting:
            self._payments.settle(self._names.index(name), self._cumulative())

    def _cumulative(self) -> Mapping[Any, Any]:
        return getattr(self.env, "_cumulative_rewards", None) or {}
