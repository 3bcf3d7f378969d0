"""A head turns features into the values of actions. Its `ValueKind` says what each action's outputs mean."""

import torch
from torch import Tensor, nn

from rlrun.config.schema import NetworkConfig
from rlrun.networks.bins import BinCurves
from rlrun.networks.dense import Dense
from rlrun.spaces.actions import ActionSpec
from rlrun.values.build import value_kind
from rlrun.values.kind import LastLayers

# Small first outputs keep the GRU from fitting noise, which bootstrapping would spread.
_START_WITH_MEMORY = 0.01


class Head(nn.Module):
    """Owns the kind and the unit of its values. With dueling, its very last outputs are the state's value."""

    noise_width: int
    value_unit: Tensor
    """`[1]`. A value times this is in units of the shaped reward."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.kind = value_kind(config.head)
        self._dueling = config.dueling
        self._initial_q = config.initial_q
        self.register_buffer("value_unit", torch.ones(1))

    @property
    def last_layers(self) -> list[Dense]:
        """The layers whose outputs are groups of atoms."""
        assert isinstance(self.layer, Dense)
        return [self.layer]

    def q_of(self, atoms: Tensor) -> Tensor:
        """Gives the Q-values in units of the shaped reward."""
        return self.kind.expected(atoms) * self.value_unit

    def start_values(self) -> None:
        """Makes a new head's values start at `initial_q`."""
        for bias in self._shared_biases():
            self.kind.start_at(bias, self._initial_q, before=0)

    def start_in_unit(self, unit: float) -> None:
        """Prepares an untrained head for a new unit, in which its values still start at `initial_q`."""
        for bias in self._shared_biases():
            self.kind.start_at(bias, self._initial_q / unit, self._initial_q / float(self.value_unit))

    def last_parameters(self) -> LastLayers:
        found = LastLayers([], [])
        for layer in self.last_layers:
            for name, parameter in layer.named_parameters():
                outputs_last = parameter.data.t() if layer.is_transposed else parameter.data
                (found.biases if name == "bias" else found.others).append(outputs_last)
        return found

    def _shared_biases(self) -> list[Tensor]:
        """Gives the parts of the last bias through which all values move together."""
        return [self.last_layers[-1].bias.data[-self.kind.atoms if self._dueling else 0 :]]


class ValueHead(Head):
    """Values a fixed set of actions with one linear layer."""

    def __init__(
        self,
        config: NetworkConfig,
        action: ActionSpec,
        inputs: int,
        generator: torch.Generator,
        transposed: bool = False,
    ) -> None:
        super().__init__(config)
        self._atoms = self.kind.atoms
        self.curves = BinCurves(action, config.dueling) if action.bins else None
        outputs = (self.curves.terms if self.curves else action.count + config.dueling) * self._atoms
        self.layer = Dense(inputs, outputs, generator, noisy=config.noisy, transposed=transposed)
        self.noise_width = self.layer.noise_width
        if config.carry_width:
            for parameter in (self.layer.weight, self.layer.bias):
                parameter.data *= _START_WITH_MEMORY
        self.start_values()

    def forward(self, features: Tensor, noise: Tensor | None = None, candidates: None = None) -> Tensor:
        """From `[rows, features]` to `[rows, actions, atoms]`."""
        return self.values_of(self.layer.forward(features, noise))

    def _shared_biases(self) -> list[Tensor]:
        if self._dueling or not self.curves:
            return super()._shared_biases()
        return [self.layer.bias.data.view(-1, self._atoms)[term] for term in self.curves.constant_terms]

    def values_of(self, outputs: Tensor) -> Tensor:
        """Dueling (Wang et al., 2016) centres the advantages over all actions, legal or not."""
        values: Tensor = outputs.unflatten(1, (-1, self._atoms))
        if self.curves:
            values = self.curves.forward(values)
        if not self._dueling:
            return values
        advantages = values[:, :-1]
        return values[:, -1:] + advantages - advantages.mean(dim=1, keepdim=True)
