"""The dueling head (Wang et al., 2016), the twin of `ValueHead.values_of`. It works in place."""

import numpy as np

from rlrun.kernels.compiled import row_of, span, step_kernel
from rlrun.learners.fused.layer_norm import mean_of
from rlrun.learners.fused.passes import ONE, ZERO, Activations, Pass
from rlrun.learners.fused.products import floats
from rlrun.records import Array


def dueling(run: Pass, outputs: Activations, atoms: int) -> None:
    """A row holds each action's advantage and then the state's value. The advantages become the actions' values."""
    if atoms == 1:
        run.program.add(_lift, outputs.values, run.rows)
        run.on_backward(_lift_backward, outputs.delta, run.learned_rows)
    else:
        run.program.add(_lift_atoms, outputs.values, floats(atoms), run.rows)
        run.on_backward(_lift_atoms_backward, outputs.delta, floats(atoms), run.learned_rows)


@step_kernel
def _lift(outputs: Array, rows: int) -> None:
    actions = outputs.shape[1] - 1
    for row in range(rows):
        values = row_of(outputs, row)
        lift = values[actions] - mean_of(span(values, 0, actions))
        for action in range(actions):
            values[action] += lift


@step_kernel
def _lift_backward(delta: Array, rows: int) -> None:
    actions = delta.shape[1] - 1
    for row in range(rows):
        slopes = row_of(delta, row)
        mean = mean_of(span(slopes, 0, actions))
        slopes[actions] = mean * np.float32(actions)
        for action in range(actions):
            slopes[action] -= mean


@step_kernel
def _lift_atoms(outputs: Array, lift: Array, rows: int) -> None:
    atoms = len(lift)
    actions = outputs.shape[1] // atoms - 1
    share = ONE / np.float32(actions)
    for row in range(rows):
        values = row_of(outputs, row)
        state_value = span(values, actions * atoms, atoms)
        for atom in range(atoms):
            lift[atom] = state_value[atom]
        for action in range(actions):
            advantage = span(values, action * atoms, atoms)
            for atom in range(atoms):
                lift[atom] -= share * advantage[atom]
        for action in range(actions):
            advantage = span(values, action * atoms, atoms)
            for atom in range(atoms):
                advantage[atom] += lift[atom]


@step_kernel
def _lift_atoms_backward(delta: Array, total: Array, rows: int) -> None:
    atoms = len(total)
    actions = delta.shape[1] // atoms - 1
    share = ONE / np.float32(actions)
    for row in range(rows):
        slopes = row_of(delta, row)
        for atom in range(atoms):
            total[atom] = ZERO
        for action in range(actions):
            advantage = span(slopes, action * atoms, atoms)
            for atom in range(atoms):
                total[atom] += advantage[atom]
        for action in range(actions):
            advantage = span(slopes, action * atoms, atoms)
            for atom in range(atoms):
                advantage[atom] -= share * total[atom]
        state_value = span(slopes, actions * atoms, atoms)
        for atom in range(atoms):
            state_value[atom] = total[atom]
