"""A team's value from its members' values. It rises with each of them, so acting alone needs no mixer."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.networks.dense import Dense
from rlrun.networks.inputs import fit_scaling, flat_values
from rlrun.records import Seen
from rlrun.spaces.task import TaskSpec


class Mixer(nn.Module):
    """VDN (Sunehag et al., 2018): the sum."""

    def __init__(self, task: TaskSpec, stack: int) -> None:
        super().__init__()
        self._task, self._stack = task, stack

    def forward(self, values: Tensor, alive: Tensor, obs: Tensor, state: Tensor | None) -> Tensor:
        """`[teams, 1]`. `values`, `alive` and `obs` have a row for each agent, and `state` for each team."""
        return self._of_the_living(values, alive).sum(dim=1, keepdim=True)

    def standardize_to(self, seen: Seen) -> None:
        """A sum has no inputs to scale."""

    def _of_the_living(self, rows: Tensor, alive: Tensor) -> Tensor:
        return (rows * alive.unsqueeze(1)).view(-1, self._task.agents * rows.shape[1])


class QMixer(Mixer):
    """QMIX (Rashid et al., 2018): a network of one hidden layer, whose positive weights come from the state."""

    state_shift: Tensor
    state_scale: Tensor

    def __init__(self, task: TaskSpec, stack: int, width: int, seed: int) -> None:
        super().__init__(task, stack)
        generator = torch.Generator().manual_seed(seed)
        inputs = task.state_width or task.agents * task.observation.inputs
        self.register_buffer("state_shift", torch.zeros(inputs))
        self.register_buffer("state_scale", torch.ones(inputs))
        # One product gives the first bias, and the hidden units behind both weights and the last bias.
        self._widths = (width, 2 * width, 2 * width, width)
        self.from_state = Dense(inputs, sum(self._widths), generator)
        self.first_weight = Dense(2 * width, task.agents * width, generator)
        self.last_weight = Dense(2 * width, width, generator)
        self.last_bias = Dense(width, 1, generator)

    def forward(self, values: Tensor, alive: Tensor, obs: Tensor, state: Tensor | None) -> Tensor:
        if state is None:
            width = self._task.observation.width
            state = self._joined(obs[:, (self._stack - 1) * width : self._stack * width], alive)
        scaled = (state - self.state_shift) * self.state_scale
        first_bias, *hidden = self.from_state.forward(scaled).split_with_sizes(self._widths, dim=1)
        first_weight, last_weight, last_bias = (
            layer.forward(units.relu())
            for layer, units in zip((self.first_weight, self.last_weight, self.last_bias), hidden, strict=True)
        )
        weighted = self._of_the_living(values, alive).unsqueeze(2) * first_weight.abs().unflatten(
            1, (self._task.agents, -1)
        )
        mixed = functional.elu(weighted.sum(dim=1) + first_bias)
        return (mixed * last_weight.abs()).sum(dim=1, keepdim=True) + last_bias

    def standardize_to(self, seen: Seen) -> None:
        if seen.state is None:
            states = self._joined(*(torch.from_numpy(array).flatten(0, 1) for array in (seen.obs, seen.alive))).numpy()
        else:
            states = seen.state[:, 0]
        for buffer, values in zip((self.state_shift, self.state_scale), fit_scaling(states), strict=True):
            buffer.copy_(torch.from_numpy(values))

    def _joined(self, newest: Tensor, alive: Tensor) -> Tensor:
        return self._of_the_living(flat_values(newest, self._task.observation), alive)
