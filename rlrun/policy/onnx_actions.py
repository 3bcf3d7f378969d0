"""The last steps of an ONNX model whose actions are a Box, a Tuple or a Dict: from the values to the action."""

import numpy as np
import torch
from torch import Tensor

from rlrun.policy.decoding import Decoding
from rlrun.spaces.actions import ActionPart


def best_action(
    q: Tensor, mask: Tensor | None, agent: Tensor, each: list[Decoding], parts: list[ActionPart]
) -> list[Tensor]:
    """Gives a batch for each of the `parts`. `agent` is `[rows, 1]`, and says whose tables apply."""
    widths = [part.dimensions for part in parts]
    dtype = np.result_type(*(part.dtype for part in parts), np.float32)
    numbers = _numbers(q, mask, each[0], sum(widths), dtype)
    for index, own in enumerate(each[1:], 1):
        numbers = torch.where(agent == index, _numbers(q, mask, own, sum(widths), dtype), numbers)
    pairs = zip(numbers.split(widths, dim=1), parts, strict=True)
    return [own.reshape(q.shape[0], *part.shape).to(getattr(torch, part.dtype)) for own, part in pairs]


def _numbers(q: Tensor, mask: Tensor | None, tables: Decoding, width: int, dtype: np.dtype) -> Tensor:
    """Gives `[rows, width]`, with zeros for the dimensions that this agent lacks."""
    choices = []
    start = 0
    for size, mask_start in zip(tables.branch_sizes.tolist(), tables.mask_starts.tolist(), strict=True):
        own = q[:, start : (start := start + size)]
        if mask is not None and mask_start >= 0:
            own = own.masked_fill(~mask[:, mask_start : mask_start + size], -torch.inf)
        choices.append(own.argmax(dim=1))
    chosen = torch.stack(choices, dim=1)
    if len(choices) < len(tables.sizes):
        strides = np.cumprod([1, *tables.sizes[:0:-1]])[::-1].copy()
        chosen = chosen // torch.tensor(strides) % torch.tensor(tables.sizes)
    numbers = torch.tensor(tables.numbers.astype(dtype))[chosen + torch.tensor(tables.sizes.cumsum() - tables.sizes)]
    return torch.cat((numbers, numbers.new_zeros((q.shape[0], width - len(tables.sizes)))), dim=1)
