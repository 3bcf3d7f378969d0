"""Quantiles of each action's return, the twin of `values/quantile.py`."""

import numpy as np

from rlrun.kernels.compiled import row_of, span, step_kernel
from rlrun.kernels.program import Program
from rlrun.learners.fused.layer_norm import mean_of
from rlrun.learners.fused.passes import ONE, ZERO, Activations, Pass
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.values.kind import FusedKind, LossRows, add_means, backup, share_of_each
from rlrun.records import Array


class FusedQuantile(FusedKind):
    def expected(self, run: Pass, outputs: Activations) -> Activations:
        atoms = self.twin.atoms
        q = Activations.output(run.capacity, outputs.width // atoms)
        run.program.add(_mean, q.values, outputs.values, atoms, run.rows)
        run.on_backward(_mean_backward, outputs.delta, q.delta, atoms, run.learned_rows)
        return q

    def target(self, atoms: Array, q: Array) -> Array:
        return atoms

    def loss(self, program: Program, taken: Activations, next_value: Array, rows: LossRows, error: str) -> None:
        # The kernel takes the entries along the last axis, so that it vectorizes for any number of quantiles.
        scratch = floats(3, self.twin.atoms, len(next_value))
        program.add(_quantile_loss, taken.delta, taken.values, next_value, *scratch, rows)


@step_kernel
def _mean(q: Array, values: Array, atoms: int, rows: int) -> None:
    for row in range(rows):
        for action in range(q.shape[1]):
            q[row, action] = mean_of(span(row_of(values, row), action * atoms, atoms))


@step_kernel
def _mean_backward(delta: Array, slopes: Array, atoms: int, rows: int) -> None:
    for row in range(rows):
        for action in range(slopes.shape[1]):
            own = span(row_of(delta, row), action * atoms, atoms)
            for atom in range(atoms):
                own[atom] += slopes[row, action] / np.float32(atoms)


@step_kernel
def _quantile_loss(
    slopes: Array, taken: Array, next_value: Array, predicted: Array, samples: Array, totals: Array, rows: LossRows
) -> None:
    entries, atoms = taken.shape
    errors = rows.errors
    for entry in range(entries):
        errors[entry] = ZERO
        for atom in range(atoms):
            row_of(predicted, atom)[entry] = row_of(taken, entry)[atom]
            row_of(samples, atom)[entry] = backup(rows, entry, row_of(next_value, entry)[atom])
            row_of(totals, atom)[entry] = ZERO
    for atom in range(atoms):
        level = np.float32((atom + 0.5) / atoms)
        values, total = row_of(predicted, atom), row_of(totals, atom)
        for other in range(atoms):
            sample = row_of(samples, other)
            for entry in range(entries):
                error = values[entry] - sample[entry]
                slope = -ONE if error < -ONE else ONE if error > ONE else error
                tilted = slope * (ONE - level if error > ZERO else level)
                total[entry] += tilted
                errors[entry] += tilted * (error - np.float32(0.5) * slope)
    share = share_of_each(rows.is_valid)
    loss = q_total = 0.0
    for entry in range(entries):
        errors[entry] /= np.float32(atoms)
        factor = rows.weight[entry] * share / np.float32(atoms)
        for atom in range(atoms):
            row_of(slopes, entry)[atom] = factor * row_of(totals, atom)[entry] if rows.is_valid[entry] else ZERO
        if rows.is_valid[entry]:
            loss += rows.weight[entry] * errors[entry]
            q_total += mean_of(row_of(taken, entry))
    add_means(rows, loss * share, q_total * share)
