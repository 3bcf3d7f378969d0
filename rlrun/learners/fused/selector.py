"""Greedy or mixed actions from a network's flat weights, the compiled twin of `acting.selector.torch_selector`."""

from typing import Any

import numpy as np
from torch import Tensor

from rlrun.kernels.compiled import bind, copy_into, inlined, kernel
from rlrun.kernels.program import run
from rlrun.learners.fused.actions.build import action_values
from rlrun.learners.fused.actions.fixed import MaskedStates
from rlrun.learners.fused.id_lists import list_selector
from rlrun.learners.fused.network import TimeSteps
from rlrun.learners.fused.passes import Weights
from rlrun.learners.fused.products import ProductProgram
from rlrun.networks.network import Network
from rlrun.records import ActionRequest, Array, SelectActions
from rlrun.spaces.id_lists import IdLists


def fused_selector(
    network: Network, flat_weights: Tensor | Array, example: ActionRequest, lists: IdLists | None = None
) -> SelectActions:
    """Answers requests shaped like `example`, for any network that the fused learner supports.

    `flat_weights` holds the parameters in their own order. Each call reads it, and the network's scaling, as they are.
    """
    flat = flat_weights.numpy() if isinstance(flat_weights, Tensor) else flat_weights
    if lists:
        return list_selector(network, flat, example, lists)
    program = ProductProgram()
    own: Any = ActionRequest._make(None if field is None else field.copy() for field in example)
    lanes = len(own.inputs)
    steps = None
    if own.carry is not None:
        steps = TimeSteps(np.array([0, lanes]), own.carry, None, np.zeros(lanes, np.int64), own.next_carry)
    states = MaskedStates(own.inputs, own.legal)
    (values,) = action_values(program, Weights(network, flat), [states], own.noise, steps)
    best = values.chosen(program, network, own.dice).reshape(example.action.shape)
    select = bind(_select, program.table(), own._replace(action=best, is_greedy=None), then=(example,))
    vars(select)["program"] = program  # which keeps alive the buffers whose addresses the table holds
    return select


@inlined
def _copy_if_given(target: Array | None, source: Any) -> None:
    if target is not None:
        copy_into(target, source)


@kernel
def _select(table: Array, own: ActionRequest, request: ActionRequest) -> None:
    """The program answers the request `own`, whose buffers never move."""
    copy_into(own.inputs, request.inputs)
    _copy_if_given(own.legal, request.legal)
    _copy_if_given(own.noise, request.noise)
    _copy_if_given(own.carry, request.carry)
    _copy_if_given(own.dice, request.dice)
    run(table, 1)
    _copy_if_given(request.next_carry, own.next_carry)
    for lane in range(own.action.shape[0]):
        for agent in range(own.action.shape[1]):
            if request.is_greedy[lane, agent]:
                request.action[lane, agent] = own.action[lane, agent]
