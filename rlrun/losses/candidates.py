"""Reductions over legal lists of any length. `q` holds all lists end to end, and `row` says which list each is in."""

import torch
from torch import Tensor


def highest_value(q: Tensor, row: Tensor, rows: int) -> Tensor:
    return q.new_full((rows,), -torch.inf).scatter_reduce_(0, row, q, "amax")


def best_candidate(q: Tensor, row: Tensor, rows: int) -> Tensor:
    """Gives the position in `q` of each list's first highest value. It lies in that list even where values are NaN."""
    positions = torch.arange(len(q), device=q.device).masked_fill(q < highest_value(q, row, rows)[row], len(q))
    return positions.new_full((rows,), len(q)).scatter_reduce_(0, row, positions, "amin")


def cql_penalty(q: Tensor, row: Tensor, taken: Tensor) -> Tensor:
    """The log-sum-exp over each list, less the value `taken` of its logged action (Kumar et al., 2020)."""
    highest = highest_value(q.detach(), row, len(taken))
    return torch.zeros_like(taken).index_add(0, row, (q - highest[row]).exp()).log() + highest - taken
