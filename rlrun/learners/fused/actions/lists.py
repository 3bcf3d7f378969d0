"""States with their lists of ids, and the walk over those lists in blocks, which keeps memory bounded."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rlrun.kernels.compiled import step_kernel
from rlrun.kernels.program import Count, variable
from rlrun.learners.fused.candidates import take_rows
from rlrun.learners.fused.inputs import number_distinct
from rlrun.learners.fused.products import ProductProgram
from rlrun.records import Array

BLOCK = 128  # candidates at a time


class StoredLists(NamedTuple):
    """Lists of int64 ids, end to end. The list of a slot begins at its entry of `offsets`, and ends at the next."""

    ids: Array
    offsets: Array


class Rows(NamedTuple):
    """The states in the order in which the network takes them. Row r is the entry `order[r]`."""

    obs: Array
    slots: Array
    order: Array
    choosing: Count
    """The rows before this number include all that have several ids."""
    valued: Count
    """The rows before this number include all whose value counts."""


class Lists(NamedTuple):
    """The distinct lists of some rows. A slot that was drawn several times has one list."""

    of_row: Array
    """Each row's list."""
    row: Array
    """For each list, one of its rows."""
    first: Array
    """Where each list begins among the stored ids."""
    size: Array
    used: Array
    """`[1]`: the number of lists."""


class Block(NamedTuple):
    """Up to `BLOCK` candidates, each with its id, its list, its position there, and that list's row."""

    ids: Array
    lists: Array
    positions: Array
    rows: Array
    used: Array
    """`[1]`: the number of candidates."""


class ListedStates:
    """Input rows, `[entries, 1, row_width]`, whose legal ids are the `stored` lists at `slots`.

    For next states, give the `discount`: a state that follows a termination then costs no pass of the network.
    """

    def __init__(
        self, program: ProductProgram, stored: StoredLists, slots: Array, obs: Array, discount: Array | None = None
    ) -> None:
        self.program = program
        self.entries = len(slots)
        self._stored = stored
        self._slots = slots
        self._obs = obs[:, 0]
        self._discount = discount

    @cached_property
    def rows(self) -> Rows:
        if self._discount is None:
            return Rows(self._obs, self._slots, np.arange(self.entries), self.entries, self.entries)
        order, slots = np.zeros((2, self.entries), np.int64)
        choosing, valued = variable(), variable()
        needs = (self._slots, self._stored.offsets, self._discount.ravel())
        self.program.add(_sort_by_need, order, slots, choosing[None], valued[None], *needs)
        self.program.add(take_rows, obs := np.zeros_like(self._obs), self._obs, order, valued)
        return Rows(obs, slots, order, choosing, valued)

    @cached_property
    def lists(self) -> Lists:
        lists = Lists._make([*np.zeros((4, self.entries), np.int64), np.zeros(1, np.int64)])
        slot_of_list = np.zeros(self.entries, np.int64)
        list_of_slot = np.zeros(len(self._stored.offsets), np.int64)
        self.program.add(number_distinct, lists.of_row, lists.used, self.rows.slots, 0, slot_of_list, list_of_slot)
        self.program.add(_describe, lists, self.rows.slots, self._stored.offsets)
        return lists

    @contextmanager
    def blocks(self, shortest: int = 1) -> Iterator[Block]:
        """The steps that are added inside run once for each block. Lists of fewer than `shortest` ids are left out."""
        lists = self.lists
        block = Block._make([*np.zeros((4, BLOCK), np.int64), np.zeros(1, np.int64)])
        count = variable()
        cursor = np.zeros(2, np.int64)
        self.program.add(_begin_blocks, count[None], cursor, lists, shortest, BLOCK)
        with self.program.repeating(count):
            self.program.add(_next_block, block, cursor, lists, shortest, self._stored.ids)
            yield block

    def ids_at(self, positions: Array) -> Array:
        """Takes a position for each entry, and gives an id for each row."""
        ids = np.zeros(self.entries, np.int64)
        self.program.add(_ids_at, ids, positions.ravel(), self.rows.order, self.rows.slots, self._stored)
        return ids

    def by_entry(self, values: Array, of_lists: bool = False) -> Array:
        """Puts the `values` of the rows or the lists into the entries' order. An entry that does not count gets 0."""
        result = np.zeros_like(values)
        index = self.lists.of_row if of_lists else np.arange(self.entries)
        self.program.add(_by_entry, result, values, index, self.rows.order, self.rows.valued)
        return result


@step_kernel
def _sort_by_need(
    order: Array, ordered_slots: Array, choosing: Array, valued: Array, slots: Array, offsets: Array, discount: Array
) -> None:
    """Puts first the entries with several ids, then the others whose value counts, and then the rest."""
    count = 0
    for rank in range(3):
        choosing[0] = valued[0]
        valued[0] = count
        for entry in range(len(slots)):
            has_choice = offsets[slots[entry] + 1] - offsets[slots[entry]] > 1
            if rank == (0 if has_choice else 1 if discount[entry] else 2):
                order[count] = entry
                ordered_slots[count] = slots[entry]
                count += 1


@step_kernel
def _describe(lists: Lists, slots: Array, offsets: Array) -> None:
    for row in range(len(slots)):
        own = lists.of_row[row]
        lists.row[own] = row
        lists.first[own] = offsets[slots[row]]
        lists.size[own] = offsets[slots[row] + 1] - offsets[slots[row]]


@step_kernel
def _begin_blocks(blocks: Array, cursor: Array, lists: Lists, shortest: int, block_size: int) -> None:
    total = 0
    for own in range(lists.used[0]):
        total += lists.size[own] if lists.size[own] >= shortest else 0
    blocks[0] = (total + block_size - 1) // block_size
    cursor[0] = cursor[1] = 0


@step_kernel
def _next_block(block: Block, cursor: Array, lists: Lists, shortest: int, ids: Array) -> None:
    """`cursor` holds a list and a position in it."""
    own, position = cursor[0], cursor[1]
    used = 0
    while used < len(block.ids) and own < lists.used[0]:
        size = lists.size[own] if lists.size[own] >= shortest else 0
        while used < len(block.ids) and position < size:
            block.ids[used] = ids[lists.first[own] + position]
            block.lists[used] = own
            block.positions[used] = position
            block.rows[used] = lists.row[own]
            used += 1
            position += 1
        if position == size:
            own += 1
            position = 0
    block.used[0] = used
    cursor[0], cursor[1] = own, position


@step_kernel
def _ids_at(ids: Array, positions: Array, order: Array, slots: Array, stored: StoredLists) -> None:
    for row in range(len(ids)):
        ids[row] = stored.ids[stored.offsets[slots[row]] + positions[order[row]]]


@step_kernel
def _by_entry(result: Array, values: Array, index: Array, order: Array, valued: int) -> None:
    for row in range(len(order)):
        for column in range(result.shape[1]):
            result[order[row], column] = values[index[row], column] if row < valued else 0
