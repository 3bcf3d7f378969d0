"""Fully connected layers: products with an input row, or look-ups for a discrete observation."""

from functools import partial
from typing import NamedTuple

import numpy as np

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.learners.fused.passes import Activations, Pass, clear
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.sparse import SparseInputs, sparse_affine
from rlrun.networks.dense import Dense
from rlrun.records import Array

_FEW_ROWS, _MANY_WEIGHTS = 64, 100_000


class Affine(NamedTuple):
    """Views of a layer's weight and bias, or of their gradient."""

    weight: Array
    """`[inputs, outputs]`, however it is stored."""
    bias: Array
    joined: Array | None
    """The weight with the bias as its last row, unless the weight is stored transposed."""

    @classmethod
    def of(cls, layer: Dense, flat: Array) -> "Affine":
        outputs = len(layer.bias)
        if layer.is_transposed:
            return cls(flat[:-outputs].reshape(outputs, -1).T, flat[-outputs:], None)
        joined = flat.reshape(-1, outputs)
        return cls(joined[:-1], joined[-1], joined)

    def columns(self, units: slice) -> "Affine":
        return Affine(self.weight[:, units], self.bias[units], None if self.joined is None else self.joined[:, units])


def mean_weights(run: Pass, layer: Dense) -> tuple[Affine, Affine]:
    """Gives the layer's weight and bias without noise, and their gradient."""
    values, gradient = run.weights.views(layer.weight, layer.bias)
    return Affine.of(layer, values), Affine.of(layer, gradient)


def affine(
    run: Pass, weights: Affine, gradient: Affine, source: Activations | SparseInputs, result: Activations
) -> Activations:
    if isinstance(source, SparseInputs):
        assert weights.joined is not None and gradient.joined is not None
        return sparse_affine(run, weights.joined, gradient.joined, source, result)
    program = run.program
    multiply = partial(program.matmul, rows=run.rows, learned_rows=run.learned_rows, has_zeros=source.has_zeros)
    if weights.joined is None and run.capacity <= _FEW_ROWS and weights.weight.size >= _MANY_WEIGHTS:
        # A product copies its right factor into panels, so the few rows take that place.
        flipped = floats(result.width, run.capacity)
        program.matmul(flipped, weights.weight.T, source.values.T)
        program.add(_flip_and_add, result.values, flipped, weights.bias)
    elif weights.joined is None:
        multiply(result.values, source.values, weights.weight)
        program.add(add_rows, result.values, np.broadcast_to(weights.bias, result.values.shape), run.rows)
    else:
        multiply(result.values, source.with_ones, weights.joined)

    def backward() -> None:
        rows = run.learned_rows
        delta = result.delta
        if gradient.joined is None:
            program.matmul(gradient.weight.T, delta.T, source.values, inner=rows, has_zeros=result.has_zeros)
            program.matmul(gradient.bias[None], np.ones((1, run.capacity), np.float32), delta, inner=rows)
        else:
            program.matmul(gradient.joined, source.with_ones.T, delta, inner=rows, has_zeros=source.has_zeros)
        if not source.is_input:
            program.matmul(source.delta, delta, weights.weight.T, rows=rows, has_zeros=result.has_zeros)

    run.tape.append(backward)
    return result


def look_up(run: Pass, layer: Dense, state_of_row: Array, result: Activations) -> Activations:
    """Applies a layer to one-hot inputs, each of which selects a row of the weight."""
    weights, gradient = mean_weights(run, layer)
    run.program.add(_look_up, result.values, state_of_row, weights.weight, weights.bias, run.rows)
    run.on_backward(_look_up_backward, result.delta, state_of_row, gradient.weight, gradient.bias, run.learned_rows)
    run.on_backward(clear, run.weights.views(layer.weight, layer.bias)[1], len(weights.weight) + 1, result.width)
    return result


@step_kernel
def add_rows(target: Array, source: Array, rows: int) -> None:
    for row in range(rows):
        totals, values = row_of(target, row), row_of(source, row)
        for unit in range(len(totals)):
            totals[unit] += values[unit]


@step_kernel
def _flip_and_add(target: Array, flipped: Array, bias: Array) -> None:
    for row in range(len(target)):
        values = row_of(target, row)
        for unit in range(len(values)):
            values[unit] = row_of(flipped, unit)[row] + bias[unit]


@step_kernel
def _look_up(result: Array, state_of_row: Array, weight: Array, bias: Array, rows: int) -> None:
    for row in range(rows):
        values, chosen = row_of(result, row), row_of(weight, state_of_row[row])
        for unit in range(len(values)):
            values[unit] = chosen[unit] + bias[unit]


@step_kernel
def _look_up_backward(
    delta: Array, state_of_row: Array, weight_gradient: Array, bias_gradient: Array, rows: int
) -> None:
    for row in range(rows):
        slopes, chosen = row_of(delta, row), row_of(weight_gradient, state_of_row[row])
        for unit in range(len(slopes)):
            chosen[unit] += slopes[unit]
            bias_gradient[unit] += slopes[unit]
