"""The value of the best id in each next state. A list of one id needs no choice, and an episode's end no value."""

import numpy as np

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.kernels.program import variable
from rlrun.learners.fused.candidates import Lists, StoredLists, head, torso
from rlrun.learners.fused.passes import ZERO, Pass, Weights
from rlrun.learners.fused.products import ProductProgram, floats
from rlrun.records import Array, Batch


def best_next_values(
    program: ProductProgram, selecting: Weights, valuing: Weights, batch: Batch, stored: StoredLists, slots: Array
) -> Array:
    """Gives `[entries, atoms]`. `slots` says which of the `stored` lists each transition leads to."""
    entries, choosing, valued = len(slots), variable(), variable()
    (order, ordered_slots), obs = np.zeros((2, entries), np.int64), np.zeros_like(batch.next_obs)
    program.add(_sort_by_need, order, choosing[None], valued[None], slots, stored.offsets, batch.discount.ravel())
    program.add(_take_states, ordered_slots, obs[:, 0], slots, batch.next_obs[:, 0], order)
    features = selecting_features = torso(run := Pass(program, valuing, entries, valued, valued), obs)
    if selecting is not valuing:
        selecting_features = torso(Pass(program, selecting, entries, choosing, choosing), obs)
    best = Lists(program, stored, ordered_slots).best_ids(selecting, selecting_features)
    ordered = head(run, features, best, np.arange(entries)).values
    program.add(_put_back, values := floats(*ordered.shape), ordered, order, valued)
    return values


@step_kernel
def _sort_by_need(order: Array, choosing: Array, valued: Array, slots: Array, offsets: Array, discount: Array) -> None:
    """First come the `choosing` entries with several ids, and then, up to `valued`, the others whose value counts."""
    count = 0
    for rank in range(3):
        choosing[0], valued[0] = valued[0], count
        for entry in range(len(slots)):
            has_choice = offsets[slots[entry] + 1] - offsets[slots[entry]] > 1
            if rank == (0 if has_choice else 1 if discount[entry] else 2):
                order[count] = entry
                count += 1


@step_kernel
def _take_states(ordered_slots: Array, ordered_obs: Array, slots: Array, obs: Array, order: Array) -> None:
    for row in range(len(order)):
        ordered_slots[row], target, source = slots[order[row]], row_of(ordered_obs, row), row_of(obs, order[row])
        for column in range(len(target)):
            target[column] = source[column]


@step_kernel
def _put_back(values: Array, ordered: Array, order: Array, valued: int) -> None:
    for row in range(len(order)):
        for atom in range(values.shape[1]):
            values[order[row], atom] = ordered[row, atom] if row < valued else ZERO
