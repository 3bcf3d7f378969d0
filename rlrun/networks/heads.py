"""A head turns features into the values of actions. Each value has `atoms` entries: its quantiles, or just one."""

import torch
from torch import Tensor, nn

from rlrun.config.schema import NetworkConfig
from rlrun.networks.dense import Dense

# Bootstrapping spreads the errors of the first values, and a memory would spend its units on predicting them.
_START_WITH_MEMORY = 0.01


class ValueHead(nn.Module):
    """Values a fixed set of actions with one linear layer. A dueling head's last output is the state's value."""

    value_unit: Tensor

    def __init__(
        self, config: NetworkConfig, actions: int, inputs: int, generator: torch.Generator, transposed: bool = False
    ) -> None:
        super().__init__()
        self._atoms, self._dueling = config.head.atoms, config.dueling
        outputs = (actions + bool(config.dueling)) * self._atoms
        self.layer = Dense(inputs, outputs, generator, noisy=config.noisy, transposed=transposed)
        if config.carry_width:
            for parameter in (self.layer.weight, self.layer.bias):
                parameter.data *= _START_WITH_MEMORY
        self.noise_width, self._initial_q = self.layer.noise_width, config.initial_q
        self.register_buffer("value_unit", torch.ones(1))
        self._raise_values(config.initial_q)

    def set_value_unit(self, unit: float) -> None:
        """`initial_q` is in units of the reward, so it takes the new unit too."""
        self._raise_values(self._initial_q * (1 / unit - 1 / float(self.value_unit)))
        self.value_unit.fill_(unit)

    def _raise_values(self, amount: float) -> None:
        self.layer.bias.data[-self._atoms if self._dueling else 0 :] += amount

    def forward(self, features: Tensor, noise: Tensor | None = None, candidates: None = None) -> Tensor:
        """From `[rows, features]` to `[rows, actions, atoms]`."""
        return self.values_of(self.layer.forward(features, noise))

    def values_of(self, outputs: Tensor) -> Tensor:
        """Dueling (Wang et al., 2016) centres the advantages over all actions, legal or not."""
        values: Tensor = outputs.unflatten(1, (-1, self._atoms))
        if not self._dueling:
            return values
        advantages = values[:, :-1]
        return values[:, -1:] + advantages - advantages.mean(dim=1, keepdim=True)
