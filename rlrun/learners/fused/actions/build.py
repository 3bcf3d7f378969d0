"""Chooses the form of the action set for a batch's states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlrun.learners.fused.actions.base import ActionValues
from rlrun.learners.fused.actions.fixed import FixedValues, MaskedStates
from rlrun.learners.fused.actions.listed import ListedValues
from rlrun.learners.fused.actions.lists import ListedStates, StoredLists
from rlrun.learners.fused.network import TimeSteps, forward
from rlrun.learners.fused.passes import Weights
from rlrun.learners.fused.products import ProductProgram
from rlrun.records import Array, Batch, SequenceBatch
from rlrun.replay.buffer import Replay
from rlrun.replay.dataset import DatasetReplay

States = MaskedStates | ListedStates


def batch_states(program: ProductProgram, replay: Replay, batch: Batch | SequenceBatch) -> tuple[States, States | None]:
    """Gives the states that the batch's steps start from, and for single transitions those that they lead to."""
    if isinstance(batch, SequenceBatch):
        return MaskedStates(batch.obs, batch.legal), None
    if isinstance(replay, DatasetReplay):
        stored = StoredLists(replay.dataset.ids.view(np.int64), replay.dataset.offsets)
        return listed_states(program, batch, stored, batch.slot, batch.next_frame_indices[:, -1])
    return MaskedStates(batch.obs, batch.legal), MaskedStates(batch.next_obs, batch.next_legal)


def listed_states(
    program: ProductProgram, batch: Batch, stored: StoredLists, slots: Array, next_slots: Array
) -> tuple[States, States]:
    """`slots` and `next_slots` say which of the `stored` lists each transition starts from and leads to."""
    now = ListedStates(program, stored, slots, batch.obs)
    return now, ListedStates(program, stored, next_slots, batch.next_obs, batch.discount)


def action_values(
    program: ProductProgram,
    weights: Weights,
    states: Sequence[Any],
    noise: Array | None,
    steps: TimeSteps | None = None,
) -> list[ActionValues]:
    """Gives one network's values in each of `states`, which have one form. Only the first is learned from."""
    if isinstance(states[0], ListedStates):
        return [ListedValues(own, weights) for own in states]
    result = forward(program, weights, [own.obs for own in states], noise, steps)
    pairs = zip(result.values, states, strict=True)
    return [FixedValues(program, result, values, own.legal, weights.network.kind.atoms) for values, own in pairs]
