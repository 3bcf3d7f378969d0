"""Greedy actions from a torch network, on any device."""

from functools import partial
from typing import Any

import numpy as np
import torch

from rlrun.losses.candidates import best_candidate
from rlrun.networks.id_head import Candidates
from rlrun.networks.network import Extras, Network, best_choices, mean_of
from rlrun.records import ActionRequest, Capture, SelectActions, eagerly
from rlrun.replay.device import pinned
from rlrun.spaces.id_lists import SIZE, IdLists


def torch_selector(
    network: Network, example: ActionRequest, capture: Capture = eagerly, lists: IdLists | None = None
) -> SelectActions:
    """Answers requests shaped like `example`. Its tensors stay in place, so that `capture` can make a CUDA graph."""
    if lists:
        return partial(_select_from_lists, network, lists)
    obs = torch.zeros_like(torch.from_numpy(example.inputs), device=network.device)
    q_values = torch.zeros((example.inputs[..., 0].size, network.task.action.count), device=obs.device)
    noise = None if example.noise is None else torch.zeros(example.noise.shape, device=obs.device)
    carry = None if example.carry is None else torch.zeros((len(q_values), example.carry.shape[2]), device=obs.device)
    branches = network.task.action.branches

    def forward() -> None:
        with torch.no_grad():
            values, next_carry = network.forward(obs.flatten(0, 1), carry, Extras(noise))
            q_values.copy_(mean_of(values))
            if carry is not None and next_carry is not None:
                carry.copy_(next_carry)

    run_forward = capture(forward, "acting", {"Q-values": q_values}, {} if carry is None else {"memory": carry})

    def select_actions(request: ActionRequest) -> None:
        obs.copy_(pinned(torch.from_numpy(request.inputs), obs.device), non_blocking=True)
        if noise is not None:
            noise.copy_(pinned(torch.from_numpy(request.noise), obs.device), non_blocking=True)
        if carry is not None:
            carry.copy_(pinned(torch.from_numpy(request.carry).flatten(0, 1), obs.device), non_blocking=True)
        run_forward()
        if carry is not None:
            torch.from_numpy(request.next_carry).flatten(0, 1).copy_(carry)
        best = best_choices(q_values.cpu().numpy().reshape(*obs.shape[:2], -1), request.legal, branches)
        np.copyto(request.action, best.reshape(request.action.shape), where=request.is_greedy)

    return select_actions


@torch.no_grad()
def _select_from_lists(network: Network, lists: IdLists, request: Any) -> None:
    sizes, device = request.legal[:, 0, SIZE], network.device
    ids, row = (
        torch.from_numpy(one).to(device) for one in (lists.joined(request.legal), np.arange(len(sizes)).repeat(sizes))
    )
    carry = None if request.carry is None else torch.from_numpy(request.carry[:, 0]).to(device)
    values, carry = network.forward(
        torch.from_numpy(request.inputs[:, 0]).to(device), carry, Extras(candidates=Candidates(ids, row))
    )
    if carry is not None:
        request.next_carry[:, 0] = carry.cpu().numpy()
    positions = best_candidate(mean_of(values), row, len(sizes)).cpu().numpy() - (sizes.cumsum() - sizes)
    np.copyto(request.action, positions[:, None], where=request.is_greedy)
