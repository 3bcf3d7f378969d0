"""A histogram for each action's value, learned by cross-entropy: HL-Gauss (Farebrother et al., 2024).

The bins are evenly spaced in asinh(value). They are even within one unit of 0 and grow with the value beyond, so a
range that holds every possible return still tells ordinary values apart.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.config.schema import Config
from rlrun.records import Array
from rlrun.values.kind import LastLayers, ValueKind

SIGMA = 0.75  # the deviation of the Gaussian that spreads a target, in bins
MARGIN = 3  # the bins at each end that only take the tails of that Gaussian
_HEADROOM = 2  # A range that must grow takes this many times what it needs, so that it seldom does.
_DECAY = 4  # the fall of an untrained bin's logit for each step of 1 in asinh(value)
_LONGEST_HORIZON = 10_000  # in steps, where gamma sets none
_MOST_ENTROPY = 12  # of a policy over some 100,000 actions


class Categorical(ValueKind):
    """The atoms are logits. The range begins as ±1, and `cover` widens it."""

    takes_softmax = True
    has_range = True
    edges: Tensor
    """`[bins + 1]`: the asinh of the bins' bounds."""

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.register_buffer("edges", torch.zeros(bins + 1))
        self.register_buffer("support", torch.zeros(bins))
        self._set_range(-1, 1)

    @property
    def range(self) -> tuple[float, float]:
        """The lowest and the highest target that it can learn."""
        return math.sinh(self.edges[MARGIN]), math.sinh(self.edges[-1 - MARGIN])

    def expected(self, atoms: Tensor) -> Tensor:
        return atoms.softmax(dim=-1) @ self.support

    def target(self, atoms: Tensor) -> Tensor:
        return self.expected(atoms).unsqueeze(-1)

    def loss(self, taken: Tensor, target: Tensor, error: str) -> tuple[Tensor, Tensor]:
        loss = functional.cross_entropy(taken, self.histogram(target), reduction="none")
        return loss, self.expected(taken.detach()) - target.squeeze(1)

    def histogram(self, target: Tensor) -> Tensor:
        """From `[rows, 1]` to `[rows, bins]`: each bin's share of a Gaussian around the target."""
        edges = self.edges
        centre = target.asinh().clamp(edges[MARGIN], edges[-1 - MARGIN])
        width = (edges[-1] - edges[0]) / self.atoms
        below = torch.erf((edges - centre) / (math.sqrt(2) * SIGMA * width))
        return below.diff(dim=1) / (below[:, -1:] - below[:, :1])

    def rescale(self, layers: LastLayers, factor: float) -> None:
        low, high = self.range
        self._move_bins(layers, min(factor * low, -1), max(factor * high, 1), factor)

    def cover(self, layers: LastLayers, config: Config, rewards: Array, terminal: Array) -> None:
        low, high = possible_returns(config, rewards, terminal)
        own_low, own_high = self.range
        if low < own_low or high > own_high:
            self._move_bins(layers, min(_HEADROOM * low, own_low), max(_HEADROOM * high, own_high))

    def start_at(self, bias: Tensor, value: float, before: float) -> None:
        if value != before:
            self._set_range(min(_HEADROOM * value, -1), max(_HEADROOM * value, 1))
            bias.view(-1, self.atoms).copy_(self.histogram(bias.new_tensor([[value]])).clamp(min=1e-5).log())

    def _set_range(self, low: float, high: float) -> None:
        width = (math.asinh(high) - math.asinh(low)) / (self.atoms - 2 * MARGIN)
        self.edges.copy_(math.asinh(low) + width * torch.arange(-MARGIN, self.atoms - MARGIN + 1))
        # sinh is convex, so spreading a target over the bins raises its mean. It does so by this constant factor.
        excess = math.exp((SIGMA * width) ** 2 / 2) * math.sinh(width / 2) / (width / 2)
        self.support.copy_(self._centres().sinh() / excess)

    def _centres(self) -> Tensor:
        return (self.edges[:-1] + self.edges[1:]) / 2

    def _move_bins(self, layers: LastLayers, low: float, high: float, factor: float = 1) -> None:
        """Takes a new range, and changes the layers so that each value becomes about `factor` times what it was.

        A new bin's logit is interpolated between the old ones, and falls off beyond their ends.
        """
        old = self._centres()
        self._set_range(low, high)
        new = self._centres()
        inside = new.clamp(*(old[[0, -1]].sinh() * factor).asinh())
        place = (inside.sinh() / factor).asinh()
        shares = (1 - (place - old.unsqueeze(1)).abs() / (old[1] - old[0])).clamp(min=0)
        for parameter in (*layers.biases, *layers.others):
            parameter.copy_((parameter.unflatten(-1, (-1, self.atoms)) @ shares).flatten(-2))
        for bias in layers.biases:
            bias.view(-1, self.atoms).sub_(_DECAY * (new - inside).abs())


def possible_returns(config: Config, rewards: Array, terminal: Array) -> tuple[float, float]:
    """Gives the lowest and the highest value: an extreme reward at every step, and then an extreme last one."""
    algorithm = config.algorithm
    horizon = 1 / max(1 - algorithm.gamma, 1 / _LONGEST_HORIZON)
    usual, last = rewards[~terminal], rewards[terminal]
    low = horizon * float(usual.min(initial=0)) + float(last.min(initial=0))
    high = horizon * float(usual.max(initial=0)) + float(last.max(initial=0))
    if config.env.takes_turns:  # Under negamax, one player's gain is the other's loss.
        low, high = min(low, -high), max(high, -low)
    bonus = horizon * algorithm.munchausen_tau * _MOST_ENTROPY if algorithm.munchausen else 0
    return low - bonus, high + bonus
