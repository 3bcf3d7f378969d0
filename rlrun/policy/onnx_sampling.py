"""The steps of an ONNX model that draw an action. It is the twin of `policy/skill.py`, for batches of tensors."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rlrun.networks.network import Network
from rlrun.policy.decoding import Decoding
from rlrun.policy.skill import LEAST_PROBABILITY, LEAST_TEMPERATURE, MODULUS, MULTIPLIER, NOISE, SEEDS

Drawn = tuple[Tensor, Tensor, Tensor]
"""The probabilities, each branch's choice, and a 1 for each value that was chosen. All have a row for each state."""


class Sampling:
    def __init__(self, network: Network) -> None:
        self._task = task = network.task
        self._temperature = network.temperature.item()
        self._unit = network.value_unit.item()
        spaces = [member.action for member in task.members]
        self._tables = (
            [] if task.values_rows else list(map(Decoding.of, spaces if len(set(spaces)) > 1 else spaces[:1]))
        )

    def __call__(self, q: Tensor, mask: Any, agent: Any, skill: Tensor, random: Tensor) -> Drawn:
        """`agent` is `[rows, 1]`, and says whose branches apply."""
        skill, random = skill.unsqueeze(1), random.unsqueeze(1)
        if not self._tables:
            return self._branch(q, mask & (q > -torch.inf), skill, random, self._temperature)
        drawn: Any = self._branches(q, mask, self._tables[0], skill, random)
        for index, tables in enumerate(self._tables[1:], 1):
            pairs = zip(self._branches(q, mask, tables, skill, random), drawn, strict=True)
            drawn = [torch.where(agent == index, own, other) for own, other in pairs]
        return drawn[0], drawn[1], drawn[2]

    def _branches(self, q: Tensor, mask: Any, tables: Decoding, skill: Tensor, random: Tensor) -> list[Tensor]:
        """Pads with zeros for the values and branches that this agent lacks."""
        each = []
        start = 0
        numbers = _branch_numbers(random)
        for size, mask_start in zip(tables.branch_sizes.tolist(), tables.mask_starts.tolist(), strict=True):
            own = q[:, start : (start := start + size)]
            legal = own > -torch.inf if mask_start < 0 else mask[:, mask_start : mask_start + size]
            each.append(self._branch(own, legal, skill, next(numbers), self._temperature * len(tables.branch_sizes)))
        action = self._task.action
        widths = (action.count, len(action.branch_sizes), action.count)
        joined = (torch.cat(parts, dim=1) for parts in zip(*each, strict=True))
        return [_padded(values, width) for values, width in zip(joined, widths, strict=True)]

    def _branch(self, q: Tensor, legal: Tensor, skill: Tensor, random: Tensor, temperature: float) -> Drawn:
        places = torch.arange(q.shape[1])
        masked = q.masked_fill(~legal, -torch.inf)
        gaps = (masked.amax(dim=1, keepdim=True) - q).masked_fill(~legal, 0)
        mean_gap = gaps.sum(dim=1, keepdim=True) / legal.float().sum(dim=1, keepdim=True).clamp(min=1)
        own = (-gaps / temperature).exp() if temperature else (places == masked.argmax(dim=1, keepdim=True)).float()
        divisor = (skill * temperature + NOISE * (mean_gap * self._unit).sqrt()).clamp(min=LEAST_TEMPERATURE)
        lapse = (-gaps * skill / divisor).exp()
        share = skill * skill.sqrt()
        probabilities = share * _normalized(own, legal) + (1 - share) * _normalized(lapse, legal)
        before = torch.cat((q.new_zeros((q.shape[0], 1)), probabilities.cumsum(dim=1)), dim=1)[:, :-1]
        is_reached = (probabilities > LEAST_PROBABILITY) & (before <= random)
        choice = (is_reached.float() * (places + 1)).argmax(dim=1, keepdim=True)
        return probabilities, choice, (places == choice).float()


def _normalized(weights: Tensor, legal: Tensor) -> Tensor:
    """The best action's weight is 1, so only a row without a legal action sums to less. It gets zeros."""
    weights = weights * legal.float()
    return weights / weights.sum(dim=1, keepdim=True).clamp(min=1)


def _branch_numbers(random: Tensor) -> Iterator[Tensor]:
    yield random
    state = (random * SEEDS).floor().long() + 1
    while True:
        state = state * MULTIPLIER % MODULUS
        yield state.float() / MODULUS


def _padded(values: Tensor, width: int) -> Tensor:
    missing = width - values.shape[1]
    return torch.cat((values, values.new_zeros((values.shape[0], missing))), dim=1) if missing else values
