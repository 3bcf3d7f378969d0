"""The GRU core and its gradient through time, the twin of `networks/cores.py`.

Rows are ordered by time step, and sequences by length, longest first. So each time step is one product with the
carries of the first sequences, and one kernel.
"""

from typing import NamedTuple

import numpy as np

from rlrun.kernels.compiled import copy_into, row_of, span, step_kernel
from rlrun.kernels.program import variable
from rlrun.learners.fused.activations import exp, tanh_of
from rlrun.learners.fused.dense import add_rows, affine, mean_weights
from rlrun.learners.fused.layer_norm import layer_norm
from rlrun.learners.fused.passes import ONE, ZERO, Activations, Pass, clear
from rlrun.learners.fused.products import floats
from rlrun.networks.cores import GRUCore
from rlrun.records import Array


class PackedSequences(NamedTuple):
    """Says how the rows of one pass form sequences. Each agent of a team has a sequence of its own."""

    offsets: Array
    """`[time steps + 1]`: each time step's first row, and then the number of rows in use."""
    carry: Array
    """`[sequences, memory_size]`, from before the first time step."""
    alive: Array
    """`[rows]`. An agent that is not alive at a step passes no carry on from it."""
    burn_in: Array
    """`[sequences]`: the number of time steps that no gradient is to reach."""
    next_carry: Array | None
    """Takes the carries from after the last time step."""


def gru(run: Pass, core: GRUCore, features: Activations, packed: PackedSequences) -> Activations:
    """Gives the core's outputs from before their activation."""
    program = run.program
    width = features.width
    size = core.size
    offsets = packed.offsets
    joined = Activations.hidden(run.capacity, width + size)
    program.add(_copy_rows, joined.values[:, :width], features.values, run.rows)
    run.on_backward(add_rows, features.delta, joined.delta[:, :width], run.learned_rows)
    gates = affine(run, *mean_weights(run, core.from_input), features, Activations.hidden(run.capacity, 3 * size))

    weights, gradient = mean_weights(run, core.from_carry)
    sequences = len(packed.carry)
    carry = Activations.hidden(sequences, size)
    carried = floats(sequences, 3 * size)
    # The gradient needs each row's carry from before its step, and that carry's share in the candidate.
    before = Activations.hidden(run.capacity, size)
    carried_new = floats(run.capacity, size)
    t, count = variable(), variable()  # the time step, and its number of rows
    kept = (gates.values, before.values, carried_new, packed.alive, offsets, t)
    program.add(_copy_rows, carry.values, packed.carry, sequences)
    program.add(_go_to, t[None], count[None], offsets, -1, 0)
    with program.repeating(len(offsets) - 1):
        assert weights.joined is not None
        program.add(_go_to, t[None], count[None], offsets, t, 1)
        program.matmul(carried, carry.with_ones, weights.joined, rows=count)
        program.add(_step, joined.values[:, width:], carry.values, carried, *kept)
    if packed.next_carry is not None:
        program.add(_copy_rows, packed.next_carry, carry.values, sequences)

    def backward() -> None:
        # The gradient reaches a carry through the gates, and directly through the update gate's mixture.
        through, direct = floats(sequences, size), floats(sequences, size)
        transposed = floats(3 * size, size)
        carried_delta = floats(run.capacity, 3 * size)
        program.add(_transpose, transposed, weights.weight, size)
        for total in (through, direct):
            program.add(clear, total.ravel(), *total.shape)
        program.add(_go_to, t[None], count[None], offsets, len(offsets) - 1, 0)
        with program.repeating(len(offsets) - 1):
            program.add(_go_to, t[None], count[None], offsets, t, -1)
            deltas = (gates.delta, carried_delta, carried, joined.delta[:, width:], through, direct)
            program.add(_step_backward, *deltas, packed.burn_in, *kept)
            program.matmul(through, carried, transposed, rows=count)
        assert gradient.joined is not None
        program.matmul(gradient.joined, before.with_ones.T, carried_delta, inner=run.learned_rows)

    run.tape.append(backward)
    output = Activations.hidden(run.capacity, len(core.output.bias))
    return layer_norm(run, core.output.norm, affine(run, *mean_weights(run, core.output), joined, output))


@step_kernel
def _copy_rows(target: Array, source: Array, rows: int) -> None:
    for row in range(rows):
        copy_into(row_of(target, row), row_of(source, row))


@step_kernel
def _transpose(target: Array, source: Array, rows: int) -> None:
    for column in range(source.shape[1]):
        values = row_of(target, column)
        for row in range(rows):
            values[row] = row_of(source, row)[column]


@step_kernel
def _go_to(t: Array, count: Array, offsets: Array, start: int, distance: int) -> None:
    """Sets the time step, and the number of its rows."""
    t[0] = now = start + distance
    count[0] = offsets[now + 1] - offsets[now] if 0 <= now < len(offsets) - 1 else 0


@step_kernel
def _step(
    states: Array,
    carries: Array,
    all_carried: Array,
    all_gates: Array,
    before: Array,
    all_carried_new: Array,
    alive: Array,
    offsets: Array,
    t: int,
) -> None:
    """Runs time step `t`, and turns the gates' inputs into the gates. Each loop writes one array, to vectorize."""
    size = carries.shape[1]
    for sequence in range(offsets[t + 1] - offsets[t]):
        row = offsets[t] + sequence
        carry, carried = row_of(carries, sequence), row_of(all_carried, sequence)
        gates, state = row_of(all_gates, row), row_of(states, row)
        update, new = span(gates, size, size), span(gates, 2 * size, size)
        carried_new = span(carried, 2 * size, size)
        kept = np.float32(alive[row])
        copy_into(row_of(before, row), carry)
        copy_into(row_of(all_carried_new, row), carried_new)
        for unit in range(2 * size):
            gates[unit] = ONE / (ONE + exp(-gates[unit] - carried[unit]))
        for unit in range(size):
            new[unit] = tanh_of(new[unit] + gates[unit] * carried_new[unit])
        for unit in range(size):
            state[unit] = new[unit] + update[unit] * (carry[unit] - new[unit])
        for unit in range(size):
            carry[unit] = state[unit] * kept


@step_kernel
def _step_backward(
    gates_delta: Array,
    carried_delta: Array,
    own_carried_delta: Array,
    states_delta: Array,
    all_through: Array,
    all_direct: Array,
    burn_in: Array,
    all_gates: Array,
    all_before: Array,
    all_carried_new: Array,
    alive: Array,
    offsets: Array,
    t: int,
) -> None:
    """`own_carried_delta` gets this time step's rows of `carried_delta`, for the product that follows."""
    size = all_direct.shape[1]
    for sequence in range(offsets[t + 1] - offsets[t]):
        row = offsets[t] + sequence
        through, direct = row_of(all_through, sequence), row_of(all_direct, sequence)
        gates, before, carried_new = row_of(all_gates, row), row_of(all_before, row), row_of(all_carried_new, row)
        update, new = span(gates, size, size), span(gates, 2 * size, size)
        above = row_of(states_delta, row)
        delta = row_of(gates_delta, row)
        update_delta, new_delta = span(delta, size, size), span(delta, 2 * size, size)
        own = row_of(own_carried_delta, sequence)
        own_new = span(own, 2 * size, size)
        goes_back = ONE if alive[row] and t + 1 != burn_in[sequence] else ZERO
        for unit in range(size):
            above[unit] += goes_back * (through[unit] + direct[unit])
        for unit in range(size):
            direct[unit] = above[unit] * update[unit]
        for unit in range(size):
            new_delta[unit] = (above[unit] - direct[unit]) * (ONE - new[unit] * new[unit])
        for unit in range(size):
            update_delta[unit] = direct[unit] * (before[unit] - new[unit]) * (ONE - update[unit])
        for unit in range(size):
            own_new[unit] = new_delta[unit] * gates[unit]
        for unit in range(size):
            delta[unit] = own_new[unit] * carried_new[unit] * (ONE - gates[unit])
        copy_into(span(own, 0, 2 * size), delta)
        copy_into(row_of(carried_delta, row), own)
