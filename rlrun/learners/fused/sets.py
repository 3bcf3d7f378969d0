"""The first layer's input for an observation with sets, the twin of `networks/sets.py`. Absent rows cost nothing."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rlrun.kernels.compiled import row_of, span, step_kernel
from rlrun.kernels.program import variable
from rlrun.learners.fused.activations import relu
from rlrun.learners.fused.candidates import add_rows_of
from rlrun.learners.fused.inputs import compressed
from rlrun.learners.fused.layer_norm import layer_norm
from rlrun.learners.fused.layers import dense
from rlrun.learners.fused.other_inputs import other_inputs
from rlrun.learners.fused.passes import ONE, ZERO, Activations, Pass, clear
from rlrun.learners.fused.products import floats
from rlrun.networks.sets import SetEncoder
from rlrun.records import Array
from rlrun.spaces.observations import Part


class Places(NamedTuple):
    """Says where the rows come from that lie end to end in a pass."""

    starts: Array
    """`[states + 1]`: each state's first row."""
    states: Array
    positions: Array
    """Each row's place in its set."""


class PackedSet(NamedTuple):
    """The present rows of all states, standardized, and the pass over them. That shares the states' tape."""

    run: Pass
    inputs: Activations
    places: Places


def set_features(run: Pass, network: Any, observations: list[Array]) -> tuple[Activations, list[PackedSet]]:
    """Each set's outputs come first, and then the other parts and the flags."""
    encoders = network.torso.set_encoders
    features = Activations.hidden(run.capacity, network.torso.first_inputs)
    start = sum(encoder.outputs for encoder in encoders)
    context = Activations(features.padded[:, start:], features.padded_delta[:, start:], features.width - start, True)
    if context.width:
        other_inputs(run, network, observations, context.values)
    spans = network.task.observation.set_spans()
    sets = []
    start = 0
    for encoder, (part, own) in zip(encoders, spans, strict=True):
        sets.append(packed := _packed(run, encoder, part, [obs[:, own] for obs in observations]))
        columns = slice(start, start := start + encoder.outputs)
        _encode(
            replace(run, noise=None), encoder, packed, context, features.values[:, columns], features.delta[:, columns]
        )
    return features, sets


def _packed(run: Pass, encoder: SetEncoder, part: Part, stored: list[Array]) -> PackedSet:
    capacity = run.capacity * part.shape[0]
    inputs = Activations.hidden(capacity, part.row_width, is_input=True)
    places = Places(np.zeros(run.capacity + 1, np.int64), np.zeros(capacity, np.int64), np.zeros(capacity, np.int64))
    fitted = encoder.standardizer
    scaling = (fitted.shift.numpy(), fitted.scale.numpy(), fitted.limits.numpy())
    for index, own in enumerate(stored):
        run.program.add(_pack, inputs.values, places, own, *scaling, index * len(own), run.rows)
    rows, learned_rows = variable(), variable()
    run.program.add(_count, rows[None], learned_rows[None], places.starts, run.rows, run.learned_rows)
    return PackedSet(replace(run, capacity=capacity, rows=rows, learned_rows=learned_rows, noise=None), inputs, places)


def _encode(
    run: Pass, encoder: SetEncoder, packed: PackedSet, context: Activations, pooled: Array, delta: Array
) -> None:
    units = dense(packed.run, encoder.from_row, packed.inputs)
    if encoder.from_context:
        added = dense(run, encoder.from_context, context)
        add_rows_of(packed.run, units, added, packed.places.states)
        run.on_backward(clear, added.padded_delta.ravel(), *added.padded_delta.shape)
    units = relu(packed.run, layer_norm(packed.run, encoder.norm, units))
    units = relu(packed.run, dense(packed.run, encoder.layer, units))
    starts = packed.places.starts
    run.program.add(_pool, pooled, units.values, starts, run.rows)
    run.on_backward(
        _pool_backward, units.delta, units.values, delta, pooled, floats(units.width), starts, run.learned_rows
    )


@step_kernel
def _pack(
    inputs: Array, places: Places, stored: Array, shift: Array, scale: Array, limits: Array, first: int, states: int
) -> None:
    """`stored` has the sets of the states from `first` on."""
    width = len(shift)
    room = stored.shape[1] // (width + 1)
    for state in range(first, min(first + len(stored), states)):
        own = row_of(stored, state - first)
        row = places.starts[state]
        for position in range(room):
            if own[position]:
                values, given = row_of(inputs, row), span(own, room + position * width, width)
                for column in range(width):
                    value = (given[column] - shift[column]) * scale[column]
                    values[column] = compressed(value, limits) if abs(value) > limits[0] else value
                places.states[row] = state
                places.positions[row] = position
                row += 1
        places.starts[state + 1] = row


@step_kernel
def _count(rows: Array, learned_rows: Array, starts: Array, states: int, learned_states: int) -> None:
    rows[0] = starts[states]
    learned_rows[0] = starts[learned_states]


@step_kernel
def _pool(pooled: Array, units: Array, starts: Array, states: int) -> None:
    """No unit is negative, so the maximum can start at 0."""
    width = units.shape[1]
    for state in range(states):
        own = row_of(pooled, state)
        mean, highest = span(own, 0, width), span(own, width, width)
        count = starts[state + 1] - starts[state]
        share = ONE / np.float32(max(count, 1))
        for unit in range(width):
            mean[unit] = highest[unit] = ZERO
        for row in range(starts[state], starts[state + 1]):
            values = row_of(units, row)
            for unit in range(width):
                mean[unit] += share * values[unit]
            for unit in range(width):
                highest[unit] = max(highest[unit], values[unit])
        own[2 * width] = math.log1p(count)


@step_kernel
def _pool_backward(
    delta: Array, units: Array, pooled_delta: Array, pooled: Array, unclaimed: Array, starts: Array, states: int
) -> None:
    """The first row that has the maximum takes its slope, which is `unclaimed` until then."""
    width = units.shape[1]
    for state in range(states):
        slopes, highest = row_of(pooled_delta, state), span(row_of(pooled, state), width, width)
        share = ONE / np.float32(max(starts[state + 1] - starts[state], 1))
        for unit in range(width):
            unclaimed[unit] = slopes[width + unit]
        for row in range(starts[state], starts[state + 1]):
            own, values = row_of(delta, row), row_of(units, row)
            for unit in range(width):
                claimed = unclaimed[unit] * np.float32(values[unit] == highest[unit])
                unclaimed[unit] -= claimed
                own[unit] = share * slopes[unit] + claimed
