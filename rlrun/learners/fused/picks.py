"""The values of the rows that actions pick, the twin of `PickHead`."""

from typing import Any

import numpy as np

from rlrun.kernels.compiled import step_kernel
from rlrun.learners.fused.candidates import candidate_scores, state_values
from rlrun.learners.fused.layers import dense
from rlrun.learners.fused.passes import ZERO, Activations, Pass, clear
from rlrun.learners.fused.sets import PackedSet, Places
from rlrun.records import Array


def picked_values(run: Pass, head: Any, features: Activations, packed: PackedSet, outputs: Activations) -> None:
    """Writes each present row's atoms to its place in the state's `outputs`, and zeros for the others."""
    places = packed.places
    scores = candidate_scores(packed.run, head, dense(packed.run, head.from_id, packed.inputs), features, places.states)
    if head.state_value:
        values = state_values(run, head, features, np.arange(run.capacity))
        run.program.add(_centre, scores.values, values.values, places.starts, run.rows)
        run.on_backward(_centre_backward, scores.delta, values.delta, places.starts, run.learned_rows)
    run.program.add(clear, outputs.padded.ravel(), run.rows, outputs.padded.shape[1])
    run.program.add(_scatter, outputs.values, scores.values, places, packed.run.rows)
    run.on_backward(_scatter_backward, outputs.delta, scores.delta, places, packed.run.learned_rows)
    run.on_backward(clear, features.padded_delta.ravel(), *features.padded_delta.shape)


@step_kernel
def _centre(scores: Array, values: Array, starts: Array, states: int) -> None:
    """Turns advantages into values, whose mean is the state's."""
    for state in range(states):
        rows = range(starts[state], starts[state + 1])
        for atom in range(scores.shape[1]):
            lift = values[state, atom]
            for row in rows:
                lift -= scores[row, atom] / np.float32(len(rows))
            for row in rows:
                scores[row, atom] += lift


@step_kernel
def _centre_backward(delta: Array, value_delta: Array, starts: Array, states: int) -> None:
    for state in range(states):
        rows = range(starts[state], starts[state + 1])
        for atom in range(delta.shape[1]):
            total = ZERO
            for row in rows:
                total += delta[row, atom]
            for row in rows:
                delta[row, atom] -= total / np.float32(len(rows))
            value_delta[state, atom] = total


@step_kernel
def _scatter(outputs: Array, scores: Array, places: Places, rows: int) -> None:
    atoms = scores.shape[1]
    for row in range(rows):
        for atom in range(atoms):
            outputs[places.states[row], places.positions[row] * atoms + atom] = scores[row, atom]


@step_kernel
def _scatter_backward(output_delta: Array, delta: Array, places: Places, rows: int) -> None:
    atoms = delta.shape[1]
    for row in range(rows):
        for atom in range(atoms):
            delta[row, atom] = output_delta[places.states[row], places.positions[row] * atoms + atom]
