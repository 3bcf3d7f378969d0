"""Compiled draws from the ring: the choice of slots, and the windows and stacks around them."""

from typing import Any, NamedTuple

import numpy as np

from rlrun.compiled import inlined, is_alive, kernel, random_bits, random_unit, span
from rlrun.records import BEFORE_EPISODE, Array, Batch, InputLayout
from rlrun.replay.ring import Ring, copy_entry, copy_flags, cursor, following, preceding
from rlrun.replay.sum_tree import ROOT, find_leaves, leaf, set_leaves

LEAST_ERROR = 1e-6  # so that a transition with no error can still be drawn


class Sampling(NamedTuple):
    gamma: float
    n_step: int
    alpha: float
    key: int
    blank: int  # fills a stack where it reaches back before its episode
    layout: InputLayout
    spare: Array  # a float for each row of a batch


@inlined
def _has_its_past(ring: Ring, slot: int) -> bool:
    lanes = len(ring.written)
    return (slot - cursor(ring, slot % lanes)) % len(ring.starts) >= ring.reach * lanes


@inlined
def _choose_uniformly(ring: Ring, slots: Array, stream: Any) -> None:
    """Every transition is equally likely: slots that start none are drawn again."""
    furthest = 0
    for written in ring.written:
        furthest = max(furthest, written)
    used = min(furthest * len(ring.written), len(ring.starts))
    draws, row = 0, 0
    while row < len(slots):
        slots[row] = slot = int(random_unit(stream, draws) * used)
        row += ring.starts[slot] & (ring.reach == 1 or _has_its_past(ring, slot))
        draws += 1


@inlined
def _choose(ring: Ring, tree: Array | None, batch: Batch, weight: Any, points: Array, stream: Any, beta: float) -> None:
    """With a tree, one draw from each equal share of its total, weighted as in Schaul et al., 2016."""
    if tree is None:
        _choose_uniformly(ring, batch.slot, stream)
        return
    for row in range(len(points)):
        points[row] = (row + random_unit(stream, row)) * tree[ROOT] / len(points)
    find_leaves(tree, points, batch.slot)
    least = np.inf
    for slot in batch.slot:
        least = min(least, leaf(tree, slot))
    for row in range(len(points)):
        for unit in range(weight.shape[1]):
            weight[row, unit] = (least / leaf(tree, batch.slot[row])) ** beta


@inlined
def _fill_history(ring: Ring, history: Array, slot: int) -> None:
    """The slots of a stack, oldest first. One that starts a transition is of the same episode as the next."""
    for place in range(len(history) - 1, 0, -1):
        history[place] = slot
        earlier = preceding(ring, slot)
        slot = earlier if slot != BEFORE_EPISODE and ring.starts[earlier] else BEFORE_EPISODE
    history[0] = slot


@inlined
def _someone_is_cut_off(ring: Ring, alive: Array | None, slot: int) -> bool:
    """Whether an independent learner left at this slot without terminating, so that its target needs this slot."""
    if alive is None:
        return False
    before, found = preceding(ring, slot), False
    if ring.terminal.shape[1] == alive.shape[1]:
        for agent in range(alive.shape[1]):
            found |= alive[before, agent] and not ring.terminal[before, agent] and not alive[slot, agent]
    return found


@inlined
def _fill_windows(ring: Ring, batch: Batch, gamma: float, n_step: int) -> None:
    """A window runs for `n_step` steps, or to the end of the episode, or to the cursor."""
    for row in range(len(batch.slot)):
        first = batch.slot[row]
        last, length = following(ring, first), 1
        while length < n_step and ring.starts[last] and not _someone_is_cut_off(ring, ring.alive, last):
            last, length = following(ring, last), length + 1
        _fill_history(ring, batch.history[row], first)
        _fill_history(ring, batch.next_history[row], last)
        for agent in range(ring.action.shape[1]):
            batch.action[row, agent] = ring.action[first, agent]
        for unit in range(ring.reward.shape[1]):
            slot, total, discount = first, 0.0, 1.0
            for _ in range(length):
                total += discount * ring.reward[slot, unit]
                discount *= 0.0 if ring.terminal[slot, unit] else gamma
                slot = following(ring, slot)
            batch.reward[row, unit], batch.discount[row, unit] = total, discount


@inlined
def _write_flags(ring: Ring, flags: Array, slot: int, agent: int, layout: InputLayout) -> None:
    for column in range(len(flags)):
        flags[column] = 0
    if layout.names:
        flags[agent] = 1
    before = preceding(ring, slot)
    if layout.last_actions and ring.starts[before] and is_alive(ring.alive, (before, agent)):
        flags[layout.names + ring.action[before, agent]] = 1


@inlined
def _gather(ring: Ring, stacks: Array, history: Array, blank: int, layout: InputLayout) -> None:
    flags = layout.names + layout.last_actions
    width = (stacks.shape[2] - flags) // layout.stack
    for row in range(stacks.shape[0]):
        for agent in range(stacks.shape[1]):
            if flags:
                end = span(stacks[row, agent], layout.stack * width, flags)
                _write_flags(ring, end, history[row, layout.stack - 1], agent, layout)
            for place in range(layout.stack):
                frame, slot = span(stacks[row, agent], place * width, width), history[row, place]
                if slot == BEFORE_EPISODE:
                    for column in range(width):
                        frame[column] = blank
                else:
                    stored = ring.obs[slot, agent]
                    for column in range(width):
                        frame[column] = stored[column]


@kernel
def draw(ring: Ring, batch: Batch, sampling: Sampling, update: int, beta: float) -> None:
    """Fill `batch` for the update of this number. The same ring and numbers give the same batch."""
    _choose(ring, ring.priorities, batch, batch.weight, sampling.spare, random_bits(sampling.key, update), beta)
    _fill_windows(ring, batch, sampling.gamma, sampling.n_step)
    _gather(ring, batch.obs, batch.history, sampling.blank, sampling.layout)
    _gather(ring, batch.next_obs, batch.next_history, sampling.blank, sampling.layout)
    for row in range(len(batch.slot)):
        first, last = batch.slot[row], batch.next_history[row, sampling.layout.stack - 1]
        copy_entry(batch.legal, row, ring.legal, first)
        copy_entry(batch.next_legal, row, ring.legal, last)
        copy_flags(batch.alive, row, ring.alive, first)
        copy_flags(batch.next_alive, row, ring.alive, last)
        copy_entry(batch.state, row, ring.state, first)
        copy_entry(batch.next_state, row, ring.state, last)


@inlined
def is_valid(batch: Batch, row: int, unit: int) -> bool:
    """A team always has a step to learn from, and an agent where it acted."""
    return batch.reward.shape[1] < batch.action.shape[1] or is_alive(batch.alive, (row, unit))


@kernel
def reprioritize(tree: Array | None, batch: Batch, sampling: Sampling) -> None:
    """From `batch.error`. If that is not finite the learner has diverged and will say so, and the tree stays."""
    if tree is None:
        return
    for row in range(len(batch.slot)):
        error, units = 0.0, 0
        for unit in range(batch.error.shape[1]):
            if is_valid(batch, row, unit):
                error, units = error + abs(batch.error[row, unit]), units + 1
        error /= max(units, 1)
        if not error < np.inf:
            return
        sampling.spare[row] = (error + LEAST_ERROR) ** sampling.alpha
    set_leaves(tree, batch.slot, sampling.spare)
