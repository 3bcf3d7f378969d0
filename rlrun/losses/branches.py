"""The rules of `td.py` for actions with a branch for each dimension (Tavakoli et al., 2018).

The branches' choices lie end to end along the axis of actions, and `sizes` has their numbers. An action's value is the
mean of its choices' values, so each branch can choose alone. `action` is flat, with a choice for each row and branch.
Any other action is a single branch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rlrun.losses import td

Sizes = tuple[int, ...]


def value_of(values: Tensor, action: Tensor, sizes: Sizes) -> Tensor:
    choices = action.view(-1, len(sizes)).unbind(1)
    return _mean([td.value_of(*own) for own in zip(_split(values, sizes), choices, strict=True)])


def best_action(q: Tensor, legal: Tensor | None, sizes: Sizes) -> Tensor:
    pairs = zip(_split(q, sizes), _split(legal, sizes), strict=True)
    return _joined([td.best_action(*own).unsqueeze(1) for own in pairs]).flatten()


def log_policy(q: Tensor, legal: Tensor | None, tau: float, sizes: Sizes) -> Tensor:
    """The softmax over all combinations is the product of the branches' own, each at `tau` times their number."""
    pairs = zip(_split(q, sizes), _split(legal, sizes), strict=True)
    return _joined([td.log_policy(*own, tau * len(sizes)) for own in pairs])


def soft_value(values: Tensor, log_chances: Tensor, tau: float, sizes: Sizes) -> Tensor:
    pairs = zip(_split(values, sizes), _split(log_chances, sizes), strict=True)
    return _mean([td.soft_value(*own, tau * len(sizes)) for own in pairs])


def log_chance_of(log_chances: Tensor, action: Tensor, sizes: Sizes) -> Tensor:
    """Gives `[rows]`: the sum over the action's choices."""
    return value_of(log_chances.unsqueeze(2), action, sizes).squeeze(1) * len(sizes)


def _split(joined: Tensor | None, sizes: Sizes) -> Sequence[Any]:
    return [joined] * len(sizes) if joined is None or len(sizes) == 1 else joined.split_with_sizes(sizes, dim=1)


def _joined(each: list[Tensor]) -> Tensor:
    return each[0] if len(each) == 1 else torch.cat(each, dim=1)


def _mean(each: list[Tensor]) -> Tensor:
    return each[0] if len(each) == 1 else torch.stack(each).mean(dim=0)
