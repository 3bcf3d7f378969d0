"""Decides whether trained weights can play a team of another size, or one with other names."""

from rlrun.config.schema import NetworkConfig
from rlrun.errors import ConfigError
from rlrun.spaces.task import TaskSpec

_USE_A_SET = "show the other agents as a set: a Sequence, or a Box with a row for each that network.sets names"
_UNTOLD = "train with `network.agent_index: false`"


def for_team(config: NetworkConfig, trained: TaskSpec, played: TaskSpec, key: str) -> TaskSpec:
    """Gives the weights' task with the agents of `played`, if their network can play those.

    `config` is that network's, and `key` the setting to blame. The caller still has to compare the spaces.
    """
    if not (trained.team and played.team) or trained.takes_turns or played.takes_turns:
        return trained
    if trained.agents != played.agents:
        _require_any_size(config, trained, played.with_rooms(trained.rooms), key)
    return trained if config.agent_index else trained.with_agents([member.name for member in played.team])


def _require_any_size(config: NetworkConfig, trained: TaskSpec, played: TaskSpec, key: str) -> None:
    problem = f"the weights are for {trained.describe()}, and the environment has {played.describe()}"
    remedies = [f"for a team of any size, {_UNTOLD}"] * config.agent_index
    added_agents = played.agents - trained.agents
    if added_agents * (played.observation.inputs - trained.observation.inputs) > 0:
        remedies.append(f"the observation grows with the team, so {_USE_A_SET}")
    if added_agents * (played.action.count - trained.action.count) > 0:
        remedies.append("the actions grow with the team, so let them pick a set's rows with network.picks_from")
    if remedies:
        raise ConfigError(key, "; ".join([problem, *remedies]))
