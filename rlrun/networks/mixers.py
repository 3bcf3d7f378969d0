"""A mixer gives a team's value from its agents' values. That value rises with each, so acting needs no mixer."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.networks.dense import Dense
from rlrun.networks.outliers import evenly_sampled
from rlrun.networks.standardizer import Readings, standardizer_for
from rlrun.networks.torso import stored_values
from rlrun.records import StoredSteps
from rlrun.spaces.inputs import InputLayout
from rlrun.spaces.task import TaskSpec

_MOST_JOINED_VALUES = 1 << 20  # limits the sample of earlier steps that each fit copies
_SAMPLED_STATES = 256


class Mixer(nn.Module):
    """VDN (Sunehag et al., 2018) sums the values of the living agents."""

    def __init__(self, task: TaskSpec, layout: InputLayout) -> None:
        super().__init__()
        self._task = task
        self._layout = layout

    def forward(self, values: Tensor, alive: Tensor, obs: Tensor, global_state: Tensor | None) -> Tensor:
        """Gives `[teams, 1]`. `values`, `alive` and `obs` have a row for each agent, `global_state` for each team."""
        return self._by_team(values, alive).sum(dim=1, keepdim=True)

    def _by_team(self, rows: Tensor, alive: Tensor) -> Tensor:
        """Joins the rows of each team, with zeros for agents that are not alive."""
        return (rows * alive.unsqueeze(1)).view(-1, self._task.agents * rows.shape[1])


class QMixer(Mixer):
    """QMIX (Rashid et al., 2018) is a network of one hidden layer, whose positive weights come from the global state.

    Where the task has no global state, the agents' newest observations, joined, take its place.
    """

    def __init__(self, task: TaskSpec, layout: InputLayout, width: int, seed: int, standardize: bool | str) -> None:
        super().__init__(task, layout)
        generator = torch.Generator().manual_seed(seed)
        inputs = task.state_width or task.agents * task.observation.inputs
        self.standardizer = standardizer_for(standardize, inputs)
        # One product gives the first bias, and the hidden units behind both weights and the last bias.
        self.widths = (width, 2 * width, 2 * width, width)
        self.from_state = Dense(inputs, sum(self.widths), generator)
        self.first_weight = Dense(2 * width, task.agents * width, generator)
        self.last_weight = Dense(2 * width, width, generator)
        self.last_bias = Dense(width, 1, generator)

    def forward(self, values: Tensor, alive: Tensor, obs: Tensor, global_state: Tensor | None) -> Tensor:
        if global_state is None:
            global_state = self._joined(self._layout.split(obs)[0][:, -1], alive)
        first_weight, first_bias, last_weight, last_bias = self._mixing_layers(self.standardizer.forward(global_state))
        weighted = self._by_team(values, alive).unsqueeze(2) * first_weight
        mixed = functional.elu(weighted.sum(dim=1) + first_bias)
        return (mixed * last_weight).sum(dim=1, keepdim=True) + last_bias

    @torch.no_grad()
    def start_like(self, other: "QMixer") -> None:
        """Mixes in every state as `other` does on average, whose team and state may be of other sizes.

        The agents get equal shares of its weights, so a team whose agents have the same values keeps its own.
        Random weights would give the team's value another scale, and the first errors would change the agents'.
        """
        states = torch.randn(
            (_SAMPLED_STATES, len(other.standardizer.scale)), generator=torch.Generator().manual_seed(0)
        )
        layers = other._mixing_layers(states * (other.standardizer.scale != 0))
        first_weight, first_bias, last_weight, last_bias = (values.mean(dim=0) for values in layers)
        shares = (first_weight.sum(dim=0) / self._task.agents).repeat(self._task.agents)
        for layer, bias in ((self.first_weight, shares), (self.last_weight, last_weight), (self.last_bias, last_bias)):
            layer.weight.zero_()
            layer.bias.copy_(bias)
        self.from_state.weight[:, : len(first_bias)] = 0
        self.from_state.bias[: len(first_bias)] = first_bias

    def _mixing_layers(self, scaled: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Gives both layers' weights and biases for each state. The first weights are `[states, agents, width]`."""
        first_bias, *hidden = self.from_state.forward(scaled).split_with_sizes(self.widths, dim=1)
        first_weight, last_weight, last_bias = (
            layer.forward(units.relu())
            for layer, units in zip((self.first_weight, self.last_weight, self.last_bias), hidden, strict=True)
        )
        return first_weight.abs().unflatten(1, (self._task.agents, -1)), first_bias, last_weight.abs(), last_bias

    def rescale(self, factor: float) -> None:
        """Multiplies the team's value by `factor`."""
        for parameter in (*self.last_weight.parameters(), *self.last_bias.parameters()):
            parameter.data *= factor

    def readings(self, stored: StoredSteps, sample: StoredSteps) -> Readings:
        """Gives what the standardizer reads of `stored`. `sample` stands for all stored steps."""
        if stored.global_state is not None:
            return Readings(stored.global_state[:, 0], stored.slots, sample.slots)
        kept = evenly_sampled(np.arange(len(sample.slots)), 1 + _MOST_JOINED_VALUES // len(self.standardizer.shift))
        slots, firsts = np.unique(np.concatenate((stored.slots, sample.slots[kept])), return_index=True)
        alive = np.concatenate((stored.alive, sample.alive[kept]))[firsts]
        joined = self._joined(*(torch.from_numpy(array).flatten(0, 1) for array in (stored.obs[slots], alive)))
        return Readings(joined.numpy(), np.searchsorted(slots, stored.slots), np.arange(len(slots)))

    def _joined(self, newest: Tensor, alive: Tensor) -> Tensor:
        if self._task.observation.kind == "frames":
            spans = self._task.observation.spans()
            newest = torch.cat([stored_values(newest[:, span], part) * part.scale for part, span in spans], dim=1)
        return self._by_team(newest, alive)
