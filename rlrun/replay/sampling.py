"""Compiled draws from the ring: the choice of slots, their n-step returns, and their input rows."""

from typing import Any, NamedTuple

import numpy as np

from rlrun.compiled import inlined, is_alive, kernel, random_bits, random_unit, span
from rlrun.records import BEFORE_EPISODE, Array, Batch
from rlrun.replay.ring import Ring, copy_entry, copy_flags, cursor, following, preceding
from rlrun.replay.sum_tree import ROOT, find_leaves, leaf, set_leaves
from rlrun.spaces.inputs import NO_ACTION, InputLayout, is_flag_set

LEAST_ERROR = 1e-6  # so that a transition with no error can still be drawn
_is_flag_set = inlined(is_flag_set)


class Sampling(NamedTuple):
    gamma: float
    n_step: int
    alpha: float
    key: int
    blank: int  # fills a stack where it reaches back before its episode
    layout: InputLayout
    scratch: Array  # a float for each row of a batch


@inlined
def _has_its_earlier_frames(ring: Ring, slot: int) -> bool:
    lanes = len(ring.written)
    return (slot - cursor(ring, slot % lanes)) % len(ring.starts) >= ring.lookback * lanes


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
        row += ring.starts[slot] & (ring.lookback == 1 or _has_its_earlier_frames(ring, slot))
        draws += 1


@inlined
def _choose(ring: Ring, tree: Array | None, batch: Batch, weight: Any, points: Array, stream: Any, beta: float) -> None:
    """With a tree, draws one slot from each equal share of its total, weighted as in Schaul et al., 2016."""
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
        for group in range(weight.shape[1]):
            weight[row, group] = (least / leaf(tree, batch.slot[row])) ** beta


@inlined
def _fill_frame_indices(ring: Ring, frame_indices: Array, slot: int) -> None:
    """A slot that starts a transition is always followed by a slot of the same episode."""
    for place in range(len(frame_indices) - 1, 0, -1):
        frame_indices[place] = slot
        earlier = preceding(ring, slot)
        slot = earlier if slot != BEFORE_EPISODE and ring.starts[earlier] else BEFORE_EPISODE
    frame_indices[0] = slot


@inlined
def _an_agent_was_truncated(ring: Ring, alive: Array | None, slot: int) -> bool:
    """An independent learner that left at this slot without terminating bootstraps from this slot."""
    if alive is None:
        return False
    before, found = preceding(ring, slot), False
    if ring.terminal.shape[1] == alive.shape[1]:
        for agent in range(alive.shape[1]):
            found |= alive[before, agent] and not ring.terminal[before, agent] and not alive[slot, agent]
    return found


@inlined
def _fill_n_step_returns(ring: Ring, batch: Batch, gamma: float, n_step: int) -> None:
    """A return sums `n_step` rewards, or fewer where the episode ends or the lane's cursor comes first."""
    for row in range(len(batch.slot)):
        first = batch.slot[row]
        last, length = following(ring, first), 1
        while length < n_step and ring.starts[last] and not _an_agent_was_truncated(ring, ring.alive, last):
            last, length = following(ring, last), length + 1
        _fill_frame_indices(ring, batch.frame_indices[row], first)
        _fill_frame_indices(ring, batch.next_frame_indices[row], last)
        for agent in range(ring.action.shape[1]):
            batch.action[row, agent] = ring.action[first, agent]
        for group in range(ring.reward.shape[1]):
            slot, total, discount = first, 0.0, 1.0
            for _ in range(length):
                total += discount * ring.reward[slot, group]
                discount *= 0.0 if ring.terminal[slot, group] else gamma
                slot = following(ring, slot)
            batch.reward[row, group], batch.discount[row, group] = total, discount


@inlined
def _write_flags(ring: Ring, flags: Array, slot: int, agent: int, layout: InputLayout) -> None:
    before = preceding(ring, slot)
    acted = ring.starts[before] and is_alive(ring.alive, (before, agent))
    last_action = ring.action[before, agent] if acted else NO_ACTION
    for column in range(len(flags)):
        flags[column] = _is_flag_set(layout, column, agent, last_action)


@inlined
def _gather_inputs(ring: Ring, stacks: Array, frame_indices: Array, blank: int, layout: InputLayout) -> None:
    """Fills input rows as `InputLayout` describes them."""
    flags = layout.agent_id_width + layout.last_action_width
    width = (stacks.shape[2] - flags) // layout.stack
    for row in range(stacks.shape[0]):
        for agent in range(stacks.shape[1]):
            if flags:
                end = span(stacks[row, agent], layout.stack * width, flags)
                _write_flags(ring, end, frame_indices[row, layout.stack - 1], agent, layout)
            for place in range(layout.stack):
                frame, slot = span(stacks[row, agent], place * width, width), frame_indices[row, place]
                if slot == BEFORE_EPISODE:
                    for column in range(width):
                        frame[column] = blank
                else:
                    stored = ring.obs[slot, agent]
                    for column in range(width):
                        frame[column] = stored[column]


@kernel
def draw(ring: Ring, sampling: Sampling, batch: Batch, update: int, beta: float) -> None:
    """Fills `batch` for the update of this number. The same ring and numbers give the same batch."""
    _choose(ring, ring.priorities, batch, batch.weight, sampling.scratch, random_bits(sampling.key, update), beta)
    _fill_n_step_returns(ring, batch, sampling.gamma, sampling.n_step)
    _gather_inputs(ring, batch.obs, batch.frame_indices, sampling.blank, sampling.layout)
    _gather_inputs(ring, batch.next_obs, batch.next_frame_indices, sampling.blank, sampling.layout)
    for row in range(len(batch.slot)):
        first, last = batch.slot[row], batch.next_frame_indices[row, sampling.layout.stack - 1]
        copy_entry(batch.legal, row, ring.legal, first)
        copy_entry(batch.next_legal, row, ring.legal, last)
        copy_flags(batch.alive, row, ring.alive, first)
        copy_flags(batch.next_alive, row, ring.alive, last)
        copy_entry(batch.global_state, row, ring.global_state, first)
        copy_entry(batch.next_global_state, row, ring.global_state, last)


@inlined
def is_valid(alive: Array | None, row: int, group: int, is_team: bool) -> bool:
    """A team always has a step to learn from, and an independent learner has one where it acted."""
    return is_team or is_alive(alive, (row, group))


@kernel
def reprioritize(ring: Ring, tree: Array | None, sampling: Sampling, slots: Array, errors: Array) -> None:
    """An error that is not finite leaves the tree as it is: the learner has diverged, and will say so."""
    if tree is None:
        return
    for row in range(len(slots)):
        error, groups = 0.0, 0
        for group in range(errors.shape[1]):
            if is_valid(ring.alive, slots[row], group, errors.shape[1] < ring.action.shape[1]):
                error, groups = error + abs(errors[row, group]), groups + 1
        error /= max(groups, 1)
        if not error < np.inf:
            return
        sampling.scratch[row] = (error + LEAST_ERROR) ** sampling.alpha
    set_leaves(tree, slots, sampling.scratch)
