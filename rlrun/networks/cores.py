"""A core lies between the torso and the head, and maps `(features, carry)` to `(features, carry)`."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlrun.networks.dense import Dense

Carry = Tensor | None
"""`[rows, memory_size]`: what a core remembers from one step to the next. None is an episode's start, or no memory."""


class Unroll(NamedTuple):
    """Says that the rows are several time steps, one after the other, each with as many rows as the carry."""

    alive: Tensor | None
    """`[rows]`. An agent that is not alive at a step passes no carry on from it."""
    burn_in: int
    burns_in: Tensor
    """`[rows of the carry]`: marks the sequences whose first `burn_in` steps get no gradient."""

    def of_agent(self, agent: int, agents: int) -> "Unroll":
        alive = None if self.alive is None else self.alive[agent::agents]
        return Unroll(alive, self.burn_in, self.burns_in[agent::agents])


class NoMemory(nn.Module):
    def forward(self, features: Tensor, carry: Carry, unroll: Unroll | None = None) -> tuple[Tensor, Carry]:
        return features, carry


class GRUCore(nn.Module):
    """A GRU (Cho et al., 2014) with the gates of `torch.nn.GRU`, and a layer that reads its input and its output.

    So the head sees the present step directly, and the GRU's units are free for the past.
    """

    def __init__(
        self,
        inputs: int,
        size: int,
        outputs: int,
        activation: Callable[[Tensor], Tensor],
        generator: torch.Generator,
        normalized: bool | None = False,
    ) -> None:
        super().__init__()
        self.size = size
        self._activation = activation
        # The columns of both are the reset gate, the update gate and the candidate.
        self.from_input, self.from_carry = Dense(inputs, 3 * size, generator), Dense(size, 3 * size, generator)
        self.output = Dense(inputs + size, outputs, generator, normalized=normalized)

    def forward(self, features: Tensor, carry: Carry, unroll: Unroll | None = None) -> tuple[Tensor, Carry]:
        gates = self.from_input.forward(features)
        carry = features.new_zeros((features.shape[0], self.size)) if carry is None else carry
        if unroll is None:
            states = carry = self._step(gates, carry)
        else:
            states, carry = self._unrolled(gates, carry, unroll)
        return self._activation(self.output.forward(torch.cat((features, states), dim=1))), carry

    def _step(self, gates: Tensor, carry: Tensor) -> Tensor:
        widths = (2 * self.size, self.size)
        both, new = gates.split_with_sizes(widths, dim=1)
        carried_both, carried_new = self.from_carry.forward(carry).split_with_sizes(widths, dim=1)
        reset, update = torch.sigmoid(both + carried_both).chunk(2, dim=1)
        return torch.lerp(torch.addcmul(new, reset, carried_new).tanh(), carry, update)

    def _unrolled(self, gates: Tensor, carry: Tensor, unroll: Unroll) -> tuple[Tensor, Tensor]:
        states = []
        kept = None if unroll.alive is None else unroll.alive.view(-1, len(carry), 1).float()
        for t, own in enumerate(gates.split(len(carry))):
            if t and t == unroll.burn_in:
                carry = torch.where(unroll.burns_in.unsqueeze(1), carry.detach(), carry)
            states.append(self._step(own, carry))
            carry = states[-1] if kept is None else states[-1] * kept[t]
        return torch.cat(states), carry
