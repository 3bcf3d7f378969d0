"""The networks of several sides, behind one policy."""

from typing import Any

from rlrun.networks.network import Network
from rlrun.policy.policy import AgentId, Ids, Policy
from rlrun.policy.roster import find_side
from rlrun.policy.skill import checked_skill
from rlrun.records import Array


class SidesPolicy(Policy):
    """Passes each call on to the policy of the agent's side. `sides` has those by name."""

    def __init__(self, network: Network, sides: list[Policy]) -> None:
        super().__init__(network, sides[0].sampler)
        self.sides = {side.network.task.side: side for side in sides}
        self._in_order = sides

    @property
    def skill(self) -> float:
        """The least of the sides' skills. Setting it sets them all."""
        return min(side.skill for side in self.sides.values())

    @skill.setter
    def skill(self, skill: float) -> None:
        for side in self.sides.values():
            side.skill = checked_skill(skill)

    def reset(self, agent: AgentId = None) -> None:
        for side in self.sides.values() if agent is None else [self._side_of(agent)]:
            side.reset(agent)

    def q_values(self, obs: Any, *, agent: AgentId = None, actions: Ids = None) -> Array:
        return self._side_of(agent).q_values(obs, agent=agent, actions=actions)

    def probabilities(self, obs: Any, mask: Any = None, *, agent: AgentId = None, actions: Ids = None) -> Array:
        return self._side_of(agent).probabilities(obs, mask, agent=agent, actions=actions)

    def act(
        self, obs: Any, mask: Any = None, *, agent: AgentId = None, actions: Ids = None, random: float | None = None
    ) -> Any:
        return self._side_of(agent).act(obs, mask, agent=agent, actions=actions, random=random)

    def act_batch(self, observations: Any, masks: Any = None, *, agent: AgentId = None, actions: Any = None) -> Any:
        return self._side_of(agent).act_batch(observations, masks, agent=agent, actions=actions)

    def _side_of(self, agent: AgentId) -> Policy:
        return self._in_order[find_side(self.network, agent)]
