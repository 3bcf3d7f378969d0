"""Category codes, the twin of `networks/codes.py`. The first layer sums the rows of its weight that they select."""

from typing import Any, NamedTuple

import numpy as np

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.learners.fused.inputs import compressed
from rlrun.learners.fused.passes import ONE, ZERO, Activations, Pass, clear
from rlrun.learners.fused.products import floats
from rlrun.networks.codes import LARGEST_REST
from rlrun.records import Array

_AT_ONCE = 4  # rows of the weight that are summed in one sweep


class SparseInputs(NamedTuple):
    """Each row's inputs that are not 0: the first `counts[row]` of its `indices`, with their `values`."""

    indices: Array
    values: Array
    counts: Array
    width: int

    def times(self, run: Pass, factors: Array) -> "SparseInputs":
        """`factors` is `[rows, width]`."""
        values = floats(*self.values.shape)
        run.program.add(_multiply, values, self.indices, self.values, self.counts, factors)
        return self._replace(values=values)


def one_hot_codes(run: Pass, torso: Any, observations: list[Array]) -> SparseInputs:
    """Encodes arrays of observations, `[rows, width]` each, which fill the pass's rows in turn."""
    codes = torso.codes
    scaling = torso.standardizer
    columns = observations[0].shape[1]
    shape = (run.capacity, columns + int(codes.guessed.sum()) + _AT_ONCE)
    lists = (np.zeros(shape, np.uint32), floats(*shape), np.zeros(run.capacity, np.int64))
    blanks = np.where(codes.sizes > 0, codes.firsts, np.nan).astype(np.float32)  # No number equals NaN.
    ranges = (blanks, codes.firsts.astype(np.float32), codes.sizes.astype(np.int32), codes.starts.astype(np.int32))
    fitted = (scaling.shift.numpy(), scaling.scale.numpy(), scaling.limits.numpy())
    for *own, obs in zip(*(np.split(array, len(observations)) for array in lists), observations, strict=True):
        run.program.add(_list_inputs, *own, obs, *ranges, codes.guessed, *fitted)
    return SparseInputs(*lists, columns + codes.added_inputs)


def sparse_affine(run: Pass, weights: Array, gradient: Array, source: SparseInputs, result: Activations) -> Activations:
    """`weights` and `gradient` have the bias as their last row."""
    run.program.add(_sum_rows, result.values, *source[:3], weights, run.rows)
    run.on_backward(_sum_rows_backward, result.delta, *source[:3], gradient, run.learned_rows)
    run.on_backward(clear, gradient.reshape(-1), *gradient.shape)
    return result


@step_kernel
def _list_inputs(
    all_indices: Array,
    all_values: Array,
    counts: Array,
    obs: Array,
    blanks: Array,
    firsts: Array,
    sizes: Array,
    starts: Array,
    guessed: Array,
    shift: Array,
    scale: Array,
    limits: Array,
) -> None:
    """Lists each row's inputs that are not 0, and pads the list with `_AT_ONCE` zeros."""
    for row in range(len(obs)):
        indices, values, stored = row_of(all_indices, row), row_of(all_values, row), row_of(obs, row)
        # Most columns hold their first code, which has no input. So the others are listed first, with no branch.
        listed = 0
        for column in range(len(stored)):
            indices[np.uint64(listed)] = column
            listed += stored[column] != blanks[column]
        count: Any = 0
        has_rest = False
        for place in range(listed):
            own = indices[place]
            if sizes[own]:
                rank = np.ceil(stored[own] - firsts[own] - np.float32(0.5))
                last = np.float32(sizes[own] - 1)
                rank = last if rank > last else rank if rank > 0 else ZERO
                has_rest |= guessed[own] & (stored[own] != firsts[own] + rank)
                indices[np.uint64(count)] = starts[own] + np.int32(rank) - 1
                values[np.uint64(count)] = ONE
                count += rank > 0
            else:
                value = (stored[own] - shift[own]) * scale[own]
                indices[np.uint64(count)] = own
                values[np.uint64(count)] = compressed(value, limits) if abs(value) > limits[0] else value
                count += value != 0
        for column in range(len(stored) if has_rest else 0):
            rank = min(max(np.ceil(stored[column] - firsts[column] - np.float32(0.5)), 0), sizes[column] - 1)
            rest = stored[column] - np.float32(firsts[column] + rank)
            if guessed[column] and rest != 0:
                indices[count], values[count] = column, np.sign(rest) * min(np.sqrt(abs(rest)), LARGEST_REST)
                count += 1
        for extra in range(_AT_ONCE):
            indices[count + extra], values[count + extra] = 0, ZERO
        counts[row] = count


@step_kernel
def _multiply(products: Array, indices: Array, values: Array, counts: Array, factors: Array) -> None:
    for row in range(len(counts)):
        for place in range(counts[row] + _AT_ONCE):
            products[row, place] = values[row, place] * factors[row, indices[row, place]]


@step_kernel
def _sum_rows(result: Array, all_indices: Array, all_values: Array, counts: Array, weights: Array, rows: int) -> None:
    bias = row_of(weights, len(weights) - 1)
    for row in range(rows):
        units, indices, values = row_of(result, row), row_of(all_indices, row), row_of(all_values, row)
        for unit in range(len(units)):
            units[unit] = bias[unit]
        for at in range(0, counts[row], _AT_ONCE):
            a, b = row_of(weights, indices[at]), row_of(weights, indices[at + 1])
            c, d = row_of(weights, indices[at + 2]), row_of(weights, indices[at + 3])
            of_a, of_b, of_c, of_d = values[at], values[at + 1], values[at + 2], values[at + 3]
            for unit in range(len(units)):
                units[unit] += of_a * a[unit] + of_b * b[unit] + of_c * c[unit] + of_d * d[unit]


@step_kernel
def _sum_rows_backward(
    delta: Array, all_indices: Array, all_values: Array, counts: Array, gradient: Array, rows: int
) -> None:
    bias_gradient = row_of(gradient, len(gradient) - 1)
    for row in range(rows):
        slopes, indices, values = row_of(delta, row), row_of(all_indices, row), row_of(all_values, row)
        for unit in range(len(slopes)):
            bias_gradient[unit] += slopes[unit]
        for at in range(counts[row]):
            chosen = row_of(gradient, indices[at])
            value = values[at]
            for unit in range(len(slopes)):
                chosen[unit] += value * slopes[unit]
