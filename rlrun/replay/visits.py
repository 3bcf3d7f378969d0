"""Counts the episodes that reach each cell, for `algorithm.novelty`. A cell is a hash of similar observations.

The bonus is computed as a batch is drawn, so it never goes stale. The counts cover the episodes that the ring holds.
"""

from typing import Any, NamedTuple, Self

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.kernels.compiled import Step, inlined, kernel, random_bits, random_unit, row_of
from rlrun.records import Array, Batch
from rlrun.replay.ring import Ring, moved

BYTE, FLOAT, INDEX = range(3)
_LONGEST_LOOK_BACK = 1000  # steps of an episode
FAMILIAR_FROM = 3  # episodes
_MOST_CELLS = 1 << 23


class Cells(NamedTuple):
    """The hash. It multiplies an observation's entries by `scales`, sums each group, and rounds those sums down.

    The first `used` entries are in use. Those of one group are neighbours, and `ends` marks the last of each.
    """

    used: Array
    offsets: Array
    """Where each entry begins in a stored row, in bytes."""
    kinds: Array
    scales: Array
    shifts: Array
    ends: Array

    @classmethod
    def empty(cls, entries: int) -> Self:
        offsets, kinds = np.zeros((2, entries), np.int32)
        return cls(np.zeros(1, np.int64), offsets, kinds, np.zeros(entries), np.zeros(entries), np.zeros(entries, bool))


class Visits(NamedTuple):
    cell: Array
    """`[slots]`. It is empty in a run without the bonus."""
    is_first: Array
    """`[slots]`: whether the slot is its episode's first in that cell."""
    counts: Array
    """For each cell, the slots that are."""
    counted: Array
    """`[lanes]`: the position from which a lane's slots are still to be counted."""
    weight: Array
    """`[1]`, in the network's unit of value."""
    is_tried: Array
    """For each hash of a cell and an action."""
    untried_value: Array
    """`[1]`: the target of an action that a familiar cell has never seen, or 0 for none."""

    @classmethod
    def empty(cls, slots: int, lanes: int) -> Self:
        counts = np.zeros(min(1 << (8 * slots).bit_length(), _MOST_CELLS), np.int32)
        of_slots = (np.zeros(slots, np.int32), np.zeros(slots, bool))
        return cls(*of_slots, counts, np.zeros(lanes, np.int64), np.zeros(1), np.zeros_like(counts, bool), np.zeros(1))

    def forget(self) -> None:
        """Makes the next count start over, as it must when the cells have changed."""
        for array in (self.is_first, self.counts, self.counted, self.is_tried):
            array[:] = 0


NO_VISITS = Visits.empty(0, 0)


def counting_step(ring: Ring, visits: Visits, cells: Cells) -> Step:
    """Counts the slots that were written since it last ran. How often it runs changes nothing."""
    stored = (ring.obs[:, 0].view(np.uint8), ring.action, ring.starts, ring.written)
    return Step(_count_new_slots, (visits, cells, *stored))


def optimism_step(ring: Ring, visits: Visits, batch: Batch, actions: int, key: int, update: Array) -> Step:
    """Makes untried actions look good, as R-max does (Brafman and Tennenholtz, 2002).

    Each row draws a legal action. If its cell is familiar and has never seen that one, the row teaches `untried_value`.
    """
    legal = np.ones((len(batch.slot), actions), bool) if batch.legal is None else batch.legal[:, 0]
    filled = (batch.action[:, 0], batch.reward[:, 0], batch.discount[:, 0])
    return Step(_teach_untried, (*filled, batch.slot, legal, visits, key, update))


@inlined
def bonus_at(visits: Visits, slot: int) -> Any:
    """Gives the bonus for arriving at a slot: at an episode's first visit, the weight over the root of the count."""
    if not (len(visits.cell) and visits.is_first[slot]):
        return 0.0
    return visits.weight[0] / np.sqrt(visits.counts[visits.cell[slot]])


def _load_word(context: Any, row: Any, offset: Any, example: Any) -> Any:
    """Reads a number of the example's type from a row of bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(row)(context, builder, arguments[0]).data
        address = builder.ptrtoint(builder.gep(data, [arguments[1]]), cgutils.intp_t)
        return builder.load(builder.inttoptr(address, ir.PointerType(arguments[2].type)), align=1)

    return example(row, numba.intp, example), generate


_word_at: Any = intrinsic(_load_word)


@inlined
def _hash_of(cells: Cells, row: Array) -> Any:
    key = np.uint64(0)
    total = 0.0
    for entry in range(cells.used[0]):
        offset, kind = cells.offsets[entry], cells.kinds[entry]
        if kind == FLOAT:
            total += _word_at(row, offset, np.float32(0)) * cells.scales[entry]
        else:
            total += (row[offset] if kind == BYTE else _word_at(row, offset, np.int32(0))) * cells.scales[entry]
        if cells.ends[entry]:
            key += random_bits(np.int64(np.floor(total + cells.shifts[entry])) << 24, entry)
            total = 0.0
    return key


@inlined
def _pair(visits: Visits, slot: int, action: int) -> Any:
    return random_bits(visits.cell[slot], action) & np.uint64(len(visits.is_tried) - 1)


@kernel
def _teach_untried(
    action: Array, reward: Array, discount: Array, slots: Array, legal: Array, visits: Visits, key: int, update: int
) -> None:
    stream = random_bits(key, update)
    for row in range(len(slots) if visits.untried_value[0] else 0):
        slot, other = slots[row], int(random_unit(stream, row) * legal.shape[1])
        is_familiar = visits.counts[visits.cell[slot]] >= FAMILIAR_FROM
        if is_familiar and legal[row, other] and not visits.is_tried[_pair(visits, slot, other)]:
            action[row] = other
            reward[row] = visits.untried_value[0]
            discount[row] = 0


@kernel
def _count_new_slots(visits: Visits, cells: Cells, obs: Array, action: Array, starts: Array, written: Array) -> None:
    """The slot at a lane's cursor is counted again if a reset has replaced its observation."""
    lanes, size = len(written), len(starts)
    for lane in range(lanes if visits.weight[0] else 0):
        oldest = max(written[lane] - size // lanes + 1, 0)
        for position in range(max(visits.counted[lane], oldest), written[lane] + 1):
            slot = earlier = (position * lanes + lane) % size
            visits.counts[visits.cell[slot]] -= visits.is_first[slot]
            visits.cell[slot] = cell = _hash_of(cells, row_of(obs, slot)) & np.uint64(len(visits.counts) - 1)
            before = moved(slot, -lanes, size)
            if position > oldest and starts[before]:
                visits.is_tried[_pair(visits, before, action[before, 0])] = True
            is_first = True
            for _ in range(min(position - oldest, _LONGEST_LOOK_BACK)):
                earlier = moved(earlier, -lanes, size)
                if not starts[earlier]:
                    break
                if visits.cell[earlier] == np.int32(cell):
                    is_first = False
                    break
            visits.is_first[slot] = is_first
            visits.counts[cell] += is_first
        visits.counted[lane] = written[lane]
