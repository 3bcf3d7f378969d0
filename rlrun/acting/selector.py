"""Greedy or mixed actions from a torch network, on any device."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.actions.exploring import add_gumbel
from rlrun.actions.sets import ActionSet, action_set
from rlrun.networks.candidates import Candidates
from rlrun.networks.network import Extras, Network
from rlrun.records import ActionRequest, Array, Capture, SelectActions, eagerly
from rlrun.replay.device import pinned
from rlrun.spaces.id_lists import SIZE, IdLists


def torch_selector(
    network: Network, example: ActionRequest, capture: Capture = eagerly, lists: IdLists | None = None
) -> SelectActions:
    """Answers requests shaped like `example`. Its tensors stay in place, so that `capture` can make a CUDA graph."""
    actions = action_set(network.task)
    if lists:
        return partial(_select_from_lists, network, actions, lists)
    obs = torch.zeros_like(torch.from_numpy(example.inputs), device=network.device)
    q_values = torch.zeros((example.inputs[..., 0].size, network.task.action.count), device=obs.device)
    noise = None if example.noise is None else torch.zeros(example.noise.shape, device=obs.device)
    carry = None if example.carry is None else torch.zeros((len(q_values), example.carry.shape[2]), device=obs.device)

    def forward() -> None:
        with torch.no_grad():
            values, next_carry = network.forward(obs.flatten(0, 1), carry, Extras(noise))
            q_values.copy_(network.kind.expected(values))
            if carry is not None and next_carry is not None:
                carry.copy_(next_carry)

    run_forward = capture(forward, "acting", {"Q-values": q_values}, {} if carry is None else {"memory": carry})

    def select_actions(request: ActionRequest) -> None:
        _send(obs, request.inputs)
        _send(noise, request.noise)
        _send(carry, request.carry)
        run_forward()
        if carry is not None:
            torch.from_numpy(request.next_carry).flatten(0, 1).copy_(carry)
        q = q_values.cpu().numpy()
        if request.dice is not None:
            add_gumbel(q.ravel(), np.full(len(q), q.shape[1]), request.dice.ravel(), float(network.scaled_temperature))
        best = actions.greedy(q.reshape(*obs.shape[:2], -1), request.legal)
        np.copyto(request.action, best.reshape(request.action.shape), where=request.is_greedy)

    return select_actions


def _send(target: Tensor | None, values: Array | None) -> None:
    if target is not None and values is not None:
        target.copy_(pinned(torch.from_numpy(values.reshape(target.shape)), target.device), non_blocking=True)


@torch.no_grad()
def _select_from_lists(network: Network, actions: ActionSet, lists: IdLists, request: Any) -> None:
    """Runs eagerly, since the lists' lengths change."""
    sizes = request.legal[:, 0, SIZE]
    candidates = Candidates.of(lists.joined(request.legal), sizes, network.device)
    states = torch.from_numpy(request.inputs[:, 0]).to(network.device)
    carry = None if request.carry is None else torch.from_numpy(request.carry[:, 0]).to(network.device)
    values, carry = network.forward(states, carry, Extras(candidates=candidates))
    if carry is not None:
        request.next_carry[:, 0] = carry.cpu().numpy()
    q = network.kind.expected(values)
    if request.dice is not None:
        noisy = q.cpu().numpy().copy()
        add_gumbel(noisy, sizes.copy(), request.dice.ravel(), float(network.scaled_temperature))
        q = torch.from_numpy(noisy).to(q.device)
    positions = actions.best(q, candidates).cpu().numpy() - (sizes.cumsum() - sizes)
    np.copyto(request.action, positions[:, None], where=request.is_greedy)
