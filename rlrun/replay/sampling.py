"""Compiled draws from the ring: the choice of slots, their n-step returns, and their input rows.

A draw is a list of steps. A task compiles only the steps that it needs, and shares each with every other task.
"""

from typing import NamedTuple

import numpy as np

from rlrun.kernels.compiled import Step, copy_into, inlined, kernel, random_bits, random_unit, row_of
from rlrun.records import BEFORE_EPISODE, Array, Batch, SequenceBatch
from rlrun.replay.returns import NO_ROWS, Steps, fill_n_step_returns
from rlrun.replay.ring import Ring, moved
from rlrun.replay.sum_tree import ROOT, find_leaves, leaf, set_leaves
from rlrun.replay.visits import Visits
from rlrun.spaces.inputs import NO_ACTION, InputLayout, is_flag_set

LEAST_ERROR = 1e-6  # so that a transition with no error can still be drawn
_is_flag_set = inlined(is_flag_set)


class Sampling(NamedTuple):
    gamma: float
    n_step: Array  # a variable
    alpha: float
    key: int
    blank: int  # fills a stack where it reaches back before its episode
    layout: InputLayout
    scratch: Array  # a float for each draw of a batch
    reward_factor: Array  # a variable that multiplies the stored rewards
    visits: Visits


def draw_steps(ring: Ring, sampling: Sampling, batch: Batch, update: Array, beta: Array) -> list[Step]:
    """Gives the steps that fill `batch`. The ring and the variables `update` and `beta` determine it."""
    sampled = (batch.slot, batch.frame_indices, batch.next_frame_indices, batch.action, batch.reward, batch.discount)
    stored = Steps.of(ring, sampling.visits)
    return [
        choice_step(ring, sampling, ring.starts, batch.slot, batch.weight, update, beta),
        Step(fill_n_step_returns, (*sampled, stored, float(sampling.gamma), sampling.n_step, sampling.reward_factor)),
        *observation_steps(ring, sampling, batch, ""),
        *next_state_steps(ring, sampling, batch),
    ]


def next_state_steps(ring: Ring, sampling: Sampling, batch: Batch) -> list[Step]:
    """Fills the batch's `next_` fields from the newest of its `next_frame_indices`."""
    steps = observation_steps(ring, sampling, batch, "next_")
    if ring.truncated is not None:
        steps.append(Step(_count_truncated_as_alive, (batch.next_alive, batch.next_frame_indices, Steps.of(ring))))
    return steps


def choice_step(
    ring: Ring, sampling: Sampling, among: Array, slots: Array, weight: Array | None, update: Array, beta: Array
) -> Step:
    """Draws `slots` from those that `among` marks, and under priorities writes their importance weights."""
    if ring.priorities is None:
        return Step(_choose_uniformly, (slots, among, ring.written, ring.lookback, sampling.key, update))
    return Step(_choose_by_priority, (slots, weight, ring.priorities, sampling.scratch, sampling.key, update, beta))


def reprioritize_step(ring: Ring, sampling: Sampling, slots: Array, errors: Array) -> Step:
    """`errors` is shaped like a batch's `reward`, or has one column for sequences. The ring must have priorities."""
    alive = Steps.of(ring).alive if errors.shape[1] == ring.reward.shape[1] else NO_ROWS
    fixed = (ring.priorities, alive.ravel(), errors.shape[1], float(sampling.alpha))
    return Step(_reprioritize, (*fixed, sampling.scratch, slots, errors.ravel()))


def observation_steps(ring: Ring, sampling: Sampling, batch: Batch | SequenceBatch, prefix: str) -> list[Step]:
    """Fills the batch's fields with this prefix. The input rows are as `InputLayout` describes them."""
    layout = sampling.layout
    lanes = len(ring.written)
    newest = layout.stack - 1
    frame_indices = getattr(batch, f"{prefix}frame_indices")
    frames, flags = layout.split(getattr(batch, f"{prefix}obs"))
    steps = [Step(_fill_earlier_frames, (frame_indices, ring.starts, lanes))] if newest else []
    copies = [(frames[:, :, place], ring.obs, place) for place in range(layout.stack) if frames.size]
    copies += [
        (getattr(batch, prefix + name), getattr(ring, name), newest) for name in ("legal", "alive", "global_state")
    ]
    for target, source, place in copies:
        if source is not None:
            steps += [
                Step(_gather, (*rows, frame_indices, place, sampling.blank)) for rows in _as_bytes(target, source)
            ]
    if layout.flag_width:
        alive = np.broadcast_to(True, ring.action.shape) if ring.alive is None else ring.alive
        stored = (ring.starts, ring.action, alive, Steps.of(ring).player, lanes)
        steps.append(Step(_write_flags, (flags, frame_indices, *stored, layout)))
    return steps


def _as_bytes(target: Array, source: Array) -> list[list[Array]]:
    """Gives both arrays as matrices of bytes: whole if the target is contiguous, and else agent by agent."""
    parts = (
        [slice(None)] if target.flags.c_contiguous else [slice(agent, agent + 1) for agent in range(target.shape[1])]
    )
    return [[array[:, part].reshape(len(array), -1).view(np.uint8) for array in (target, source)] for part in parts]


@kernel
def _choose_uniformly(slots: Array, starts: Array, written: Array, lookback: int, key: int, update: int) -> None:
    """Draws transitions with equal chances. A slot that starts none, or lacks its earlier frames, is drawn again."""
    lanes = len(written)
    used = 0
    for lane in range(lanes):
        used = written[lane] * lanes if written[lane] * lanes > used else used
    used = len(starts) if used > len(starts) else used
    stream = random_bits(key, update)
    draws = row = 0
    while row < len(slots):
        slots[row] = slot = int(random_unit(stream, draws) * used)
        is_whole = lookback == 1 or (slot // lanes - written[slot % lanes]) % (len(starts) // lanes) >= lookback
        row += starts[slot] & is_whole
        draws += 1


@kernel
def _choose_by_priority(
    slots: Array, weight: Array, tree: Array, points: Array, key: int, update: int, beta: float
) -> None:
    """Draws one slot from each equal share of the tree's total, weighted as in Schaul et al., 2016."""
    stream = random_bits(key, update)
    for row in range(len(points)):
        points[row] = (row + random_unit(stream, row)) * tree[ROOT] / len(points)
    find_leaves(tree, points, slots)
    least = np.inf
    for slot in slots:
        least = min(least, leaf(tree, slot))
    for row in range(len(points)):
        for group in range(weight.shape[1]):
            weight[row, group] = (least / leaf(tree, slots[row])) ** beta


@kernel
def _count_truncated_as_alive(next_alive: Array, next_frame_indices: Array, steps: Steps) -> None:
    """Under a mixer, an agent that was just truncated still adds its value to the team's."""
    for row in range(len(next_alive)):
        before = moved(next_frame_indices[row, -1], -steps.lanes, len(steps.starts))
        for agent in range(next_alive.shape[1]):
            next_alive[row, agent] |= steps.truncated[before, agent]


@kernel
def _fill_earlier_frames(frame_indices: Array, starts: Array, lanes: int) -> None:
    """Walks back from each row's newest slot. A slot before it is in the same episode if it starts a transition."""
    for row in range(len(frame_indices)):
        for place in range(frame_indices.shape[1] - 1, 0, -1):
            slot = frame_indices[row, place]
            earlier = moved(slot, -lanes, len(starts))
            frame_indices[row, place - 1] = earlier if slot != BEFORE_EPISODE and starts[earlier] else BEFORE_EPISODE


@kernel
def _gather(target: Array, source: Array, frame_indices: Array, place: int, blank: int) -> None:
    """Copies rows of bytes. `blank` is 0 or -1, whose bytes are all alike in any type."""
    for row in range(len(target)):
        entry = row_of(target, row)
        slot = frame_indices[row, place]
        if slot == BEFORE_EPISODE:
            for column in range(len(entry)):
                entry[column] = blank
        else:
            copy_into(entry, row_of(source, slot))


@kernel
def _write_flags(
    flags: Array,
    frame_indices: Array,
    starts: Array,
    action: Array,
    alive: Array,
    player: Array,
    lanes: int,
    layout: InputLayout,
) -> None:
    for row in range(flags.shape[0]):
        slot = frame_indices[row, layout.stack - 1]
        before = moved(slot, -lanes, len(starts))
        for agent in range(flags.shape[1]):
            last_action = action[before, agent] if starts[before] and alive[before, agent] else NO_ACTION
            index = player[slot] if len(player) else agent
            own = row_of(flags[row], agent)
            for column in range(len(own)):
                own[column] = _is_flag_set(layout, column, index, last_action)


@kernel
def _reprioritize(
    tree: Array, alive: Array, groups: int, alpha: float, priorities: Array, slots: Array, errors: Array
) -> None:
    """Sets each slot's priority from its mean error. If one is not finite, the learner has diverged: none is set."""
    for row in range(len(slots)):
        error = 0.0
        counted = 0
        for group in range(groups):
            if not len(alive) or alive[slots[row] * groups + group]:
                error += abs(errors[row * groups + group])
                counted += 1
        error /= max(counted, 1)
        if not error < np.inf:
            return
        priorities[row] = (error + LEAST_ERROR) ** alpha
    set_leaves(tree, slots, priorities)
