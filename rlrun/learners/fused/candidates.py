"""The head that values lists of ids, the twin of `CandidateHead`, and the walk over a batch's lists in blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.kernels.program import Program, variable
from rlrun.learners.fused.activations import activate
from rlrun.learners.fused.dense import Affine, affine
from rlrun.learners.fused.inputs import number_distinct, standardized
from rlrun.learners.fused.layer_norm import layer_norm
from rlrun.learners.fused.network import dense, mean_of_atoms
from rlrun.learners.fused.passes import ONE, Activations, Pass, Weights
from rlrun.learners.fused.products import ProductProgram, floats
from rlrun.records import Array

BLOCK = 128  # candidates at a time, however long the lists are


class StoredLists(NamedTuple):
    """Lists of int64 ids, end to end. The list of a slot begins at its entry of `offsets`, and ends at the next."""

    ids: Array
    offsets: Array


class Block(NamedTuple):
    """Some candidates of a batch's lists, with their values, `[BLOCK, ...]`. `run.rows` of them are in use."""

    run: Pass
    ids: Array
    owners: Array
    """Each candidate's list."""
    outputs: Activations
    q: Array


class Lists:
    """The legal lists at a batch's slots. A slot that was drawn several times has one list."""

    def __init__(self, program: ProductProgram, stored: StoredLists, slots: Array) -> None:
        self._program, (self._ids, self._offsets) = program, stored
        self.list_of_entry, self._entry_of_list, self._slot_of_list = np.zeros((3, len(slots)), np.int64)
        self._count, self._blocks, list_of_slot = variable(), variable(), np.zeros(len(stored.offsets), np.int64)
        program.add(number_distinct, self.list_of_entry, self._count[None], slots, 0, self._slot_of_list, list_of_slot)
        program.add(_invert, self._entry_of_list, self.list_of_entry)

    @contextmanager
    def blocks(self, weights: Weights, features: Activations, shortest: int = 1) -> Iterator[Block]:
        """The steps that are added inside run once for each block. `features` has a row for each entry.

        Lists of fewer than `shortest` ids are left out.
        """
        program, cursor, rows = self._program, np.zeros(2, np.int64), variable()
        ids, owners, entries = np.zeros((3, BLOCK), np.int64)
        lists = (self._slot_of_list, self._count, self._offsets, shortest)
        program.add(_begin_blocks, self._blocks[None], cursor, *lists, BLOCK)
        with program.repeating(self._blocks):
            program.add(_next_block, ids, owners, entries, rows[None], cursor, *lists, self._ids, self._entry_of_list)
            outputs = head(run := Pass(program, weights, BLOCK, rows, rows), features, ids, entries)
            q = outputs.values
            if outputs.width > 1:
                program.add(mean_of_atoms, q := floats(BLOCK, 1), outputs.values, outputs.width, rows)
            yield Block(run, ids, owners, outputs, q.ravel())

    def best_ids(self, weights: Weights, features: Activations) -> Array:
        """Gives the first id of highest value in each entry's list."""
        (best, best_of_entry), highest = (
            np.zeros((2, len(self.list_of_entry)), np.int64),
            floats(len(self.list_of_entry)),
        )
        self._program.add(restart, last_owner := np.zeros(1, np.int64))
        self._program.add(_first_ids, best, self._slot_of_list, self._count, self._offsets, self._ids)
        with self.blocks(weights, features, shortest=2) as block:
            self._program.add(_keep_best, best, highest, last_owner, block.ids, block.owners, block.q, block.run.rows)
        self._program.add(_take, best_of_entry, best, self.list_of_entry)
        return best_of_entry


def torso(run: Pass, obs: Array) -> Activations:
    """The torso's second layer stays linear, because the head adds each id's bits to it."""
    own: Any = run.weights.network.torso
    inputs = standardized(run, own.standardizer, [obs[:, 0]])
    return dense(run, own.layers[1], activate(run, dense(run, own.layers[0], inputs)))


def head(run: Pass, features: Activations, ids: Array, entries: Array) -> Activations:
    """Values each of `ids` in the state whose features are at its row of `entries`. Backward adds to their `delta`."""
    own: Any = run.weights.network.head
    free, layer = len(own.bit_masks) - len(own.bits_in_use), own.from_id
    bits = Activations.hidden(run.capacity, len(own.bits_in_use), is_input=True)
    run.program.add(_spell, bits.values, ids, own.bit_masks.numpy()[free:], run.rows)
    weights, gradient = (
        Affine.of(layer, flat[free * len(layer.bias) :]) for flat in run.weights.views(layer.weight, layer.bias)
    )
    units = affine(run, weights, gradient, bits, Activations.hidden(run.capacity, len(layer.bias)))
    run.program.add(_add_features, units.values, features.values, entries, run.rows)
    run.on_backward(_add_features_backward, features.delta, units.delta, entries, run.learned_rows)
    units = layer_norm(run, own.norm, units)
    for layer in own.layers[:-1]:
        units = dense(run, layer, activate(run, units))
    return dense(run, own.layers[-1], activate(run, units), Activations.output(run.capacity, len(own.layers[-1].bias)))


def logged_ids(program: Program, stored: StoredLists, slots: Array, positions: Array) -> Array:
    """Gives the id at each position of each slot's list."""
    ids = np.zeros(len(slots), np.int64)
    program.add(_logged_ids, ids, slots, positions, stored.offsets, stored.ids)
    return ids


def positions_of(program: Program, positions: Array, stored: StoredLists, slots: Array, ids: Array) -> None:
    """Undoes `logged_ids`."""
    program.add(_positions_of, positions, slots, ids, stored.offsets, stored.ids)


@step_kernel
def restart(last_owner: Array) -> None:
    """A kernel that reduces lists over several blocks begins a new result whenever the owner changes."""
    last_owner[0] = -1


@step_kernel
def _invert(entry_of_list: Array, list_of_entry: Array) -> None:
    for entry in range(len(list_of_entry)):
        entry_of_list[list_of_entry[entry]] = entry


@step_kernel
def _take(target: Array, source: Array, indices: Array) -> None:
    for index in range(len(indices)):
        target[index] = source[indices[index]]


@step_kernel
def _logged_ids(ids: Array, slots: Array, positions: Array, offsets: Array, all_ids: Array) -> None:
    for entry in range(len(slots)):
        ids[entry] = all_ids[offsets[slots[entry]] + positions[entry]]


@step_kernel
def _first_ids(ids: Array, slots: Array, lists: int, offsets: Array, all_ids: Array) -> None:
    for owner in range(lists):
        ids[owner] = all_ids[offsets[slots[owner]]]


@step_kernel
def _positions_of(positions: Array, slots: Array, ids: Array, offsets: Array, all_ids: Array) -> None:
    for entry in range(len(slots)):
        positions[entry] = 0
        while all_ids[offsets[slots[entry]] + positions[entry]] != ids[entry]:
            positions[entry] += 1


@step_kernel
def _begin_blocks(
    blocks: Array, cursor: Array, slots: Array, lists: int, offsets: Array, shortest: int, size: int
) -> None:
    total = 0
    for owner in range(lists):
        length = offsets[slots[owner] + 1] - offsets[slots[owner]]
        total += length if length >= shortest else 0
    blocks[0], cursor[0], cursor[1] = (total + size - 1) // size, 0, 0


@step_kernel
def _next_block(
    ids: Array,
    owners: Array,
    entries: Array,
    count: Array,
    cursor: Array,
    slots: Array,
    lists: int,
    offsets: Array,
    shortest: int,
    all_ids: Array,
    entry_of_list: Array,
) -> None:
    """`cursor` holds a list and a position in it."""
    owner, position, row = cursor[0], cursor[1], 0
    while row < len(ids) and owner < lists:
        first, length = offsets[slots[owner]], offsets[slots[owner] + 1] - offsets[slots[owner]]
        while row < len(ids) and position < length and length >= shortest:
            ids[row], owners[row], entries[row] = all_ids[first + position], owner, entry_of_list[owner]
            row, position = row + 1, position + 1
        if position == length or length < shortest:
            owner, position = owner + 1, 0
    count[0], cursor[0], cursor[1] = row, owner, position


@step_kernel
def _spell(bits: Array, ids: Array, masks: Array, rows: int) -> None:
    for row in range(rows):
        signs, own = row_of(bits, row), ids[row]
        for bit in range(len(masks)):
            signs[bit] = ONE if own & masks[bit] else -ONE


@step_kernel
def _add_features(units: Array, features: Array, entries: Array, rows: int) -> None:
    for row in range(rows):
        values, added = row_of(units, row), row_of(features, entries[row])
        for unit in range(len(values)):
            values[unit] += added[unit]


@step_kernel
def _add_features_backward(features_delta: Array, delta: Array, entries: Array, rows: int) -> None:
    for row in range(rows):
        total, slopes = row_of(features_delta, entries[row]), row_of(delta, row)
        for unit in range(len(slopes)):
            total[unit] += slopes[unit]


@step_kernel
def _keep_best(best: Array, highest: Array, last_owner: Array, ids: Array, owners: Array, q: Array, rows: int) -> None:
    for row in range(rows):
        owner = owners[row]
        if owner != last_owner[0] or q[row] > highest[owner]:
            best[owner], highest[owner], last_owner[0] = ids[row], q[row], owner
