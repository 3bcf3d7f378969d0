"""A network of action ids that has played in a Discrete environment, behind both ways of calling a policy."""

from typing import Any

from msgspec.structs import replace

from rlrun.actions.indices import IndicesAsIds
from rlrun.networks.network import Network
from rlrun.policy.observing import ObservingPolicy
from rlrun.policy.policy import AgentId, Ids, Policy
from rlrun.policy.sampler import Sampler
from rlrun.policy.scoring import ScoringPolicy
from rlrun.records import Array
from rlrun.spaces.task import Member, TaskSpec


class IndexPolicy(Policy):
    """With `actions` it takes logged states and ids. Without, it takes the environment's observations."""

    def __init__(self, network: Network, sampler: Sampler, played_in: Member) -> None:
        super().__init__(network, sampler)
        masks = {"gives_masks": network.task.gives_masks or (False,), "mask_keys": network.task.mask_keys}
        played = replace(TaskSpec(played_in.observation, played_in.action, masked=True), **masks)
        self._by_ids = ScoringPolicy(network, sampler)
        self._by_index = ObservingPolicy(IndicesAsIds(network, played, ""), sampler)

    def reset(self, agent: AgentId = None) -> None:
        self._by_ids.reset(agent)
        self._by_index.reset(agent)

    def q_values(self, obs: Any, *, agent: AgentId = None, actions: Ids = None) -> Array:
        return self._for(actions).q_values(obs, agent=agent, actions=actions)

    def probabilities(self, obs: Any, mask: Any = None, *, agent: AgentId = None, actions: Ids = None) -> Array:
        return self._for(actions).probabilities(obs, mask, agent=agent, actions=actions)

    def act(
        self, obs: Any, mask: Any = None, *, agent: AgentId = None, actions: Ids = None, random: float | None = None
    ) -> Any:
        return self._for(actions).act(obs, mask, agent=agent, actions=actions, random=random)

    def act_batch(self, observations: Any, masks: Any = None, *, agent: AgentId = None, actions: Any = None) -> Any:
        return self._for(actions).act_batch(observations, masks, agent=agent, actions=actions)

    def _for(self, actions: Any) -> Policy:
        return self._by_index if actions is None else self._by_ids
