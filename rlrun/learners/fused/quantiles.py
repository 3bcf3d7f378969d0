"""The quantile Huber loss (Dabney et al., 2018), the twin of `quantile_loss` in `losses/td.py`."""

import numpy as np

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.kernels.program import Program
from rlrun.learners.fused.passes import ONE, ZERO
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.td import Transitions, share_of_each
from rlrun.records import Array


def quantile_loss(program: Program, slopes: Array, taken: Array, next_value: Array, transitions: Transitions) -> None:
    """Writes the slopes of the mean loss in `taken`. The three arrays are `[entries, atoms]`."""
    entries, atoms = taken.shape
    # The kernel takes the entries along the last axis, so that it vectorizes for any number of quantiles.
    scratch = floats(3, atoms, entries)
    program.add(_quantile_loss, slopes, taken, next_value, *scratch, *transitions)


@step_kernel
def _quantile_loss(
    slopes: Array,
    taken: Array,
    next_value: Array,
    predicted: Array,
    samples: Array,
    totals: Array,
    reward: Array,
    discount: Array,
    weight: Array,
    is_valid: Array,
    errors: Array,
    sums: Array,
    value_unit: Array,
) -> None:
    entries, atoms = taken.shape
    for entry in range(entries):
        errors[entry] = ZERO
        for atom in range(atoms):
            row_of(predicted, atom)[entry], row_of(totals, atom)[entry] = row_of(taken, entry)[atom], ZERO
            row_of(samples, atom)[entry] = reward[entry] + discount[entry] * row_of(next_value, entry)[atom]
    for atom in range(atoms):
        level, values, total = np.float32((atom + 0.5) / atoms), row_of(predicted, atom), row_of(totals, atom)
        for other in range(atoms):
            sample = row_of(samples, other)
            for entry in range(entries):
                error = values[entry] - sample[entry]
                slope = -ONE if error < -ONE else ONE if error > ONE else error
                tilted = slope * (ONE - level if error > ZERO else level)
                total[entry] += tilted
                errors[entry] += tilted * (error - np.float32(0.5) * slope)
    share, loss, q_total = share_of_each(is_valid), 0.0, 0.0
    for entry in range(entries):
        errors[entry] /= np.float32(atoms)
        factor, value = weight[entry] * share / np.float32(atoms), ZERO
        for atom in range(atoms):
            row_of(slopes, entry)[atom] = factor * row_of(totals, atom)[entry] if is_valid[entry] else ZERO
            value += row_of(taken, entry)[atom]
        if is_valid[entry]:
            loss, q_total = loss + weight[entry] * errors[entry], q_total + value / atoms
    sums[0] += loss * share
    sums[1] += q_total * share * value_unit[0]
