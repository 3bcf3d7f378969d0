"""Sequences in the ring: where they start, the carries that they start from, and their compiled draws.

A sequence stays inside one episode, and has up to `burn_in + length` steps. The first one of an episode needs no carry
and no burn-in. The later ones start at each `length`-th position of the ring, and only those positions keep a carry
(Kapturowski et al., 2019). So an episode that fits is always learned whole, and the cuts in longer ones vary.
"""

from typing import Any, NamedTuple

import numpy as np

from rlrun.config.schema import Config
from rlrun.kernels.compiled import Step, copy_into, inlined, kernel, row_of
from rlrun.records import Array, Rollout, SequenceBatch
from rlrun.replay import sampling
from rlrun.replay.returns import Steps, step_discount, truncates_a_member
from rlrun.replay.ring import Ring, moved
from rlrun.replay.sampling import Sampling
from rlrun.replay.sum_tree import HIGHEST, set_leaf
from rlrun.replay.visits import bonus_at


class Sequences(NamedTuple):
    length: int
    burn_in: int
    steps: int
    """The most rows of one sequence: its steps, and the observation that the last one led to."""
    trace: float
    """How much of a step's target comes from the next step's return: λ, or 1 for n-step returns."""
    is_first: Array
    """`[slots]`: whether a sequence starts there. In a ring with priorities, only those slots have one."""
    carries: Array
    """`[every length-th position * lanes, agents, memory_size]`. Without memory, the size is 0."""
    episode_steps: Array
    """`[lanes]`: how many steps of each lane's open episode the ring has had."""

    @classmethod
    def empty(cls, config: Config, ring: Ring) -> "Sequences | None":
        """Gives None for an agent that learns from single transitions."""
        algorithm = config.algorithm
        slots, agents, _ = ring.obs.shape
        lanes = len(ring.written)
        if (length := algorithm.sequence_length) is None:
            return None
        steps = algorithm.burn_in + length + 1
        if config.replay.rollout_steps:  # A rollout may start at any position, so each one keeps its carry.
            length = 1
            steps = config.replay.rollout_slots + 1
        carries = np.zeros((-(-slots // lanes // length) * lanes, agents, config.network.carry_width), np.float32)
        trace = 1.0 if algorithm.td_lambda is None else float(algorithm.td_lambda)
        return cls(length, algorithm.burn_in, steps, trace, np.zeros(slots, bool), carries, np.zeros(lanes, np.int64))


def first_position(position: Any, episode_step: Any, length: int, burn_in: int, positions: int) -> Any:
    """Gives where the latest sequence starts that learns from this step. It takes numbers in a kernel, or arrays."""
    latest = (position - burn_in) % positions // length * length
    is_early = episode_step < burn_in + length
    return is_early * ((position - episode_step) % positions) + (1 - is_early) * latest


_first_position = inlined(first_position)


@inlined
def _mark(is_first: Array, priorities: Array | None, slot: int, is_set: bool) -> None:
    is_first[slot] = is_set
    if priorities is not None:
        set_leaf(priorities, slot, priorities[HIGHEST] * is_set)


@inlined
def _forget(ring: Ring, sequences: Sequences, lane: int, written: int) -> None:
    """Drops the sequences that lose their first step, or a step before it, when the lane's cursor gets here."""
    for position in range(written, written + ring.lookback):
        _mark(sequences.is_first, ring.priorities, (position * len(ring.written) + lane) % len(ring.starts), False)


@kernel
def begin_episode(ring: Ring, sequences: Sequences, lane: int) -> None:
    """Call it after the ring's own `begin_episode`."""
    sequences.episode_steps[lane] = 0
    _forget(ring, sequences, lane, ring.written[lane])


@kernel
def add(ring: Ring, sequences: Sequences, rollout: Rollout, carries: Array) -> None:
    """Marks where sequences start, before the ring's own `add`. One that gains a step gets the highest priority.

    `carries`, `[T, lanes, agents, memory_size]`, are what the actor remembered before each step.
    """
    lanes = len(ring.written)
    length = sequences.length
    positions = len(ring.starts) // lanes
    for lane in range(lanes):
        written = ring.written[lane]
        for t in range(len(rollout.action)):
            if not rollout.episode_step[t, lane]:
                if rollout.episode_end[t, lane] and sequences.episode_steps[lane]:
                    written += 1
                    sequences.episode_steps[lane] = 0
                    _forget(ring, sequences, lane, written)
                continue
            position = written % positions
            if position % length == 0 and sequences.carries.size:
                copy_into(sequences.carries[position // length * lanes + lane], carries[t, lane])
            first = _first_position(position, sequences.episode_steps[lane], length, sequences.burn_in, positions)
            _mark(sequences.is_first, ring.priorities, first * lanes + lane, True)
            sequences.episode_steps[lane] = 0 if rollout.episode_end[t, lane] else sequences.episode_steps[lane] + 1
            for _ in range(1 + rollout.episode_end[t, lane]):
                written += 1
                _forget(ring, sequences, lane, written)


def draw_steps(
    ring: Ring, settings: Sampling, sequences: Sequences, batch: SequenceBatch, update: Array, beta: Array, packs: bool
) -> list[Step]:
    """Gives the steps that fill `batch`. With `packs`, a sequence has no rows for padding."""
    lanes = len(ring.written)
    chosen, lengths, order = np.zeros((3, len(batch.slot)), np.int64)
    weight = np.ones((len(chosen), 1), np.float32)
    sequence_of_row = np.zeros_like(batch.next_row)
    steps = [
        sampling.choice_step(ring, settings, sequences.is_first, chosen, weight, update, beta),
        Step(_sort_by_length, (batch.slot, order, lengths, chosen, ring.starts, lanes, sequences.steps - 1)),
        Step(_fill_burn_in, (batch.burn_in, batch.slot, ring.starts, lanes, sequences.burn_in)),
        *filling_steps(ring, settings, sequences, batch, lengths, sequence_of_row, packs),
    ]
    if batch.weight is not None:
        steps.append(Step(_spread_weights, (batch.weight, weight, order, sequence_of_row)))
    return steps


def filling_steps(
    ring: Ring,
    settings: Sampling,
    sequences: Sequences,
    batch: SequenceBatch,
    lengths: Array,
    sequence_of_row: Array,
    packs: bool,
) -> list[Step]:
    """Fills `batch` and `sequence_of_row` from the batch's `slot` and `burn_in`, and from the sequences' `lengths`."""
    lanes = len(ring.written)
    layout = (batch.offsets, batch.frame_indices[:, -1], batch.next_row, sequence_of_row)
    filled = (batch.action, batch.reward, batch.discount, batch.trace, batch.is_learned)
    factors = (float(settings.gamma), sequences.trace, settings.reward_factor)
    steps = [
        Step(_lay_out, (*layout, batch.slot, lengths, ring.starts, lanes, packs)),
        Step(_fill_steps, (*filled, *layout, batch.burn_in, Steps.of(ring, settings.visits), *factors)),
        *sampling.observation_steps(ring, settings, batch, ""),
    ]
    if batch.carry is not None:
        rows = (carries.reshape(len(carries), -1) for carries in (batch.carry, sequences.carries))
        steps.append(Step(_gather_carries, (*rows, batch.slot, ring.starts, lanes, sequences.length)))
    if batch.is_valued is not None:
        steps.append(Step(_mark_valued, (batch.is_valued, batch.alive, *layout[1:3], ring.truncated)))
    return steps


@kernel
def _sort_by_length(
    slots: Array, order: Array, lengths: Array, chosen: Array, starts: Array, lanes: int, most: int
) -> None:
    """Puts the longest first, so that those that go on at any time step are neighbours. `order` indexes `chosen`."""
    for drawn in range(len(chosen)):
        slot = chosen[drawn]
        length = 0
        while length < most and starts[slot]:
            slot = moved(slot, lanes, len(starts))
            length += 1
        at = drawn
        while at and lengths[at - 1] < length:
            slots[at], order[at], lengths[at] = slots[at - 1], order[at - 1], lengths[at - 1]
            at -= 1
        slots[at], order[at], lengths[at] = chosen[drawn], drawn, length


@kernel
def _fill_burn_in(burn_in: Array, slots: Array, starts: Array, lanes: int, steps: int) -> None:
    """A sequence that begins its episode has no burn-in."""
    for sequence in range(len(slots)):
        burn_in[sequence] = steps * starts[moved(slots[sequence], -lanes, len(starts))]


@kernel
def _gather_carries(target: Array, carries: Array, slots: Array, starts: Array, lanes: int, length: int) -> None:
    for sequence in range(len(slots)):
        carry = row_of(target, sequence)
        slot = slots[sequence]
        if starts[moved(slot, -lanes, len(starts))]:
            copy_into(carry, row_of(carries, slot // lanes // length * lanes + slot % lanes))
        else:
            for unit in range(len(carry)):
                carry[unit] = 0


@kernel
def _lay_out(
    offsets: Array,
    slot_of_row: Array,
    next_row: Array,
    sequence_of_row: Array,
    slots: Array,
    lengths: Array,
    starts: Array,
    lanes: int,
    packs: bool,
) -> None:
    """Padding repeats a sequence's last observation. A row that starts no step is its own next row."""
    row = 0
    for t in range(len(offsets) - 1):
        offsets[t] = row
        count = len(slots)
        while packs and count and lengths[count - 1] < t:
            count -= 1
        for sequence in range(count):
            length = lengths[sequence]
            slot_of_row[row] = moved(slots[sequence], lanes * (t if t < length else length), len(starts))
            next_row[row] = row + count if t < length and starts[slot_of_row[row]] else row
            sequence_of_row[row] = sequence
            row += 1
    offsets[-1] = row
    for unused in range(row, len(next_row)):
        slot_of_row[unused] = slots[0]
        next_row[unused] = unused
        sequence_of_row[unused] = 0


@kernel
def _fill_steps(
    batch_action: Array,
    batch_reward: Array,
    batch_discount: Array,
    batch_trace: Array,
    is_learned: Array,
    offsets: Array,
    slot_of_row: Array,
    next_row: Array,
    sequence_of_row: Array,
    burn_in: Array,
    steps: Steps,
    gamma: float,
    trace: float,
    reward_factor: float,
) -> None:
    """A return stops at the sequence's end, and where an agent left without terminating: that one bootstraps there."""
    alive = steps.alive
    for row in range(len(next_row)):
        later = next_row[row]
        slot, next_slot = slot_of_row[row], slot_of_row[later]
        is_step = later != row and row >= offsets[burn_in[sequence_of_row[row]]]
        goes_on = next_row[later] != later and not truncates_a_member(steps, slot)
        for column in range(batch_action.shape[1]):
            batch_action[row, column] = steps.action[slot, column] * is_step
        for group in range(batch_reward.shape[1]):
            is_learned[row, group] = counts = is_step and (not len(alive) or alive[slot, group])
            stays = goes_on and (not len(alive) or alive[next_slot, group])
            reward = steps.reward[slot, group] * reward_factor + bonus_at(steps.visits, next_slot)
            batch_reward[row, group] = reward if counts else 0.0
            batch_discount[row, group] = step_discount(steps, slot, next_slot, group, gamma) if counts else 0.0
            batch_trace[row, group] = trace if counts and stays else 0.0


@kernel
def _spread_weights(batch_weight: Array, weight: Array, order: Array, sequence_of_row: Array) -> None:
    for row in range(len(batch_weight)):
        for group in range(batch_weight.shape[1]):
            batch_weight[row, group] = weight[order[sequence_of_row[row]], 0]


@kernel
def _mark_valued(is_valued: Array, alive: Array, slot_of_row: Array, next_row: Array, truncated: Array) -> None:
    """Marks the agents that are alive or were just truncated. It goes backwards, so that no mark is overwritten."""
    for row in range(len(alive) - 1, -1, -1):
        for agent in range(alive.shape[1]):
            is_valued[row, agent] = alive[row, agent]
            if next_row[row] != row:
                is_valued[next_row[row], agent] |= truncated[slot_of_row[row], agent]
