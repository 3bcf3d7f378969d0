"""`api: gymnasium-team`: Tuple spaces with an entry for each agent, and a reward for each or one for the team."""

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces

from rlrun.config.schema import EnvConfig
from rlrun.envs.conventions import ConventionError, call_env, described, flags, successes_in
from rlrun.envs.making.make import find_method, make_env, step_limit
from rlrun.envs.reading.spaces import action_spec, member_of
from rlrun.envs.teams.one_reward import OneRewardTeam
from rlrun.envs.teams.team import TeamObservation, TeamStep
from rlrun.errors import ConfigError
from rlrun.spaces.actions import MASK_KEY, mask_in
from rlrun.spaces.task import Member

_STEP_FIELDS = ("obs", "rewards", "terminated", "truncated", "info")


class GymnasiumTeam(OneRewardTeam):
    """`terminated` and `truncated` may each be one flag for the whole team, or one for each agent."""

    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        super().__init__(config, render_mode)
        self.env = make_env(config, render_mode)
        self.step_limit = step_limit(self.env)
        sees, does = self.env.observation_space, self.env.action_space
        if not (isinstance(sees, spaces.Tuple) and isinstance(does, spaces.Tuple) and len(sees) == len(does)):
            self.close()
            found = f"the observation space is {sees} and the action space {does}"
            raise ConfigError("env.api", f"needs two Tuple spaces with an entry for each agent, and {found}")
        self._spaces = list(zip(sees, does, strict=True))
        self._idle = [action_spec(space, config.name_key).idle() for space in does]

    def members(self) -> list[Member]:
        return [member_of(agent, *pair, self.config) for agent, pair in enumerate(self._spaces)]

    def observation_spaces(self) -> list[Any]:
        return [sees for sees, _ in self._spaces]

    def reset(self, seed: int, episode: int) -> TeamObservation:
        obs, info = call_env("reset", self.env.reset, seed=seed, returns=("obs", "info"))
        everyone = [True] * len(self._spaces)
        return self._observation(obs, info, everyone, everyone)

    def step(self, actions: list[Any]) -> TeamStep:
        joint = tuple(idle if action is None else action for action, idle in zip(actions, self._idle, strict=True))
        obs, rewards, terminated, truncated, info = call_env("step", self.env.step, joint, returns=_STEP_FIELDS)
        agents = len(joint)
        acted = [action is not None for action in actions]
        terminal, cut = flags("terminated", terminated, agents, True), flags("truncated", truncated, agents, True)
        if self.config.limit_is_truncation and all(cut) and all(terminal):
            terminal = [False] * agents
        alive = [was and not (over or off) for was, over, off in zip(acted, terminal, cut, strict=True)]
        after = self._observation([None] * agents if obs is None else obs, info, acted, alive)
        paid = self._rewards(rewards, agents)
        return TeamStep(after, paid, terminal, not any(alive), successes_in(info, agents), info)

    def _find(self, name: str) -> Any:
        return find_method(self.env, name)

    def _observation(self, obs: Any, info: Any, shown: list[bool], alive: list[bool]) -> TeamObservation:
        if not isinstance(info := {} if info is None else info, Mapping):
            raise ConventionError("info", described(info), "a dict")
        obs = self._one_each("obs", obs)
        masks = self._one_each("action_mask", info[MASK_KEY]) if MASK_KEY in info else list(map(mask_in, obs))
        shown_obs = [own if is_shown else None for own, is_shown in zip(obs, shown, strict=True)]
        return TeamObservation(shown_obs, masks, alive)

    def _one_each(self, field: str, value: Any) -> list[Any]:
        if isinstance(value, Mapping) or not hasattr(value, "__len__") or len(value) != len(self._spaces):
            raise ConventionError(field, described(value), f"an entry for each of {len(self._spaces)} agents")
        return list(value)
