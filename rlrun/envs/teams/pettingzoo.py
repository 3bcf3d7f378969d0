"""`api: pettingzoo`: the parallel API. An agent is in the dicts of the step in which it leaves, and no later ones."""

from collections.abc import Mapping
from typing import Any

from rlrun.config.schema import EnvConfig
from rlrun.envs.adapter import PettingZooAdapter
from rlrun.envs.conventions import ConventionError, call_env, described, reward_of, successes
from rlrun.envs.making.pettingzoo_ids import OTHER_API, make_pettingzoo
from rlrun.envs.teams.team import Team, TeamObservation, TeamStep
from rlrun.errors import ConfigError
from rlrun.spaces.actions import MASK_KEY, mask_in


class PettingZooTeam(PettingZooAdapter, Team):
    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        super().__init__(config, render_mode)
        self.env = env = make_pettingzoo(config, render_mode, "parallel")
        if hasattr(env, "agent_iter") or type(env).__name__.startswith("turn_based"):
            hint = ", or name its `parallel_env`" * bool(self.metadata().get("is_parallelizable"))
            raise ConfigError(config.name_key, f"{config.name} {OTHER_API['parallel']}{hint}")
        self._take_env(env, "a ParallelEnv")

    def state(self) -> Any:
        """Gives None if the game's `state` is data. PettingZoo's wrappers have a method of that name even then."""
        inner = getattr(self.env, "unwrapped", self.env)
        return super().state() if callable(getattr(inner, "state", self.state)) else None

    def reset(self, seed: int, episode: int) -> TeamObservation:
        obs, infos = self._call("reset", ("observations", "infos"), seed=seed)
        return self._observation(obs, infos, [], list(self.env.agents))

    def step(self, actions: list[Any]) -> TeamStep:
        joint = {name: action for name, action in zip(self._names, actions, strict=True) if action is not None}
        acted = list(joint)
        fields = ("observations", "rewards", "terminations", "truncations", "infos")
        obs, rewards, terminated, truncated, infos = self._call("step", fields, joint)
        for field, given in zip(fields[1:], (rewards, terminated, truncated), strict=False):
            _require_entries(field, given, acted)
        staying = [name for name in self.env.agents if not (terminated.get(name) or truncated.get(name))]
        for name in acted:
            if not (name in staying or terminated[name] or truncated[name]):
                expected = f"{name!r} too, which was neither terminated nor truncated"
                raise ConventionError("agents", str(staying), expected)
        after = self._observation(obs, infos, [name for name in acted if name in obs or not terminated[name]], staying)
        terminal = [bool(terminated.get(name)) for name in self._names]
        paid = [reward_of(name, rewards.get(name, 0.0)) for name in self._names]
        others = [info for name, info in infos.items() if name not in self._names]
        success = successes(list(map(infos.get, self._names)), others)
        return TeamStep(after, paid, terminal, not staying, success, list(infos.values()))

    def _call(self, method: str, fields: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
        """Call a method that returns one dict for each of `fields`."""
        *dicts, infos = call_env(method, getattr(self.env, method), *args, returns=fields, **kwargs)
        result: tuple[Any, ...] = (*dicts, {} if infos is None else infos)
        for field, value in zip(fields, result, strict=True):
            if not isinstance(value, Mapping):
                raise ConventionError(field, described(value), "a dict with an entry for each agent")
        return result

    def _observation(self, obs: Any, infos: Any, acted: list[Any], staying: list[Any]) -> TeamObservation:
        if not set(staying) <= set(self._names):
            raise ConventionError("agents", str(staying), f"only the possible_agents {self._names}")
        _require_entries("observations", obs, shown := acted + staying)
        own = [obs[name] if name in shown else None for name in self._names]
        masks = [
            (infos.get(name) or {}).get(MASK_KEY) if (mask := mask_in(entry)) is None else mask
            for name, entry in zip(self._names, own, strict=True)
        ]
        return TeamObservation(own, masks, [name in staying for name in self._names])


def _require_entries(field: str, given: Mapping[Any, Any], names: list[Any]) -> None:
    for name in names:
        if name not in given:
            raise ConventionError(field, described(given), f"an entry for {name!r}")
