"""`share: false`: a network for each agent."""

import torch
from torch import Tensor, nn

from rlrun.config.schema import NetworkConfig
from rlrun.networks.network import Network
from rlrun.networks.q_network import QNetwork
from rlrun.records import Array
from rlrun.seeds import derive_key
from rlrun.spaces.task import TaskSpec


class SeparateNetworks(Network):
    def __init__(self, config: NetworkConfig, task: TaskSpec, seed: int) -> None:
        super().__init__(config, task)
        self._members = [QNetwork(config, task, derive_key(seed, "agent", agent)) for agent in range(task.agents)]
        self.members, self.noise_width = nn.ModuleList(self._members), self._members[0].noise_width

    def atoms(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        agents = len(self._members)
        each = [
            member.atoms(obs[agent::agents], noise if noise is None or len(noise) == 1 else noise[agent::agents])
            for agent, member in enumerate(self._members)
        ]
        return torch.stack(each, dim=1).flatten(0, 1)

    def of_agent(self, agent: int) -> QNetwork:
        return self._members[agent]

    def standardize_inputs(self, obs: Array, alive: Array) -> None:
        for agent, member in enumerate(self._members):
            member.standardize_inputs(obs[:, agent], alive[:, agent])
