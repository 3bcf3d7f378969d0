"""Layer normalization (Ba et al., 2016)."""

import math
from typing import Any

import numpy as np
from torch import nn

from rlrun.kernels.compiled import inlined, row_of, span, step_kernel
from rlrun.kernels.program import variable
from rlrun.learners.fused.passes import ONE, ZERO, Activations, Pass
from rlrun.learners.fused.products import CACHE_LINE, floats
from rlrun.networks.dense import LAYER_NORM_EPS
from rlrun.records import Array


def layer_norm(run: Pass, norm: nn.Module | None, units: Activations) -> Activations:
    """Works in place, and does nothing for a layer without the norm."""
    if not isinstance(norm, nn.LayerNorm):
        return units
    program = run.program
    gain, gradient = run.weights.views(norm.weight, norm.bias)
    normed = floats(*units.padded.shape)
    floor = variable(-math.inf)
    for rows in run.row_parts(units):
        program.add(_normalize, units.values, normed, gain, floor, *rows)
    program.offer_relu(units.values, floor)

    def backward() -> None:
        for own in program.parts(units.width, CACHE_LINE, units.values.size // 4):
            sums = (part[own] for part in gradient.reshape(2, -1))
            program.add(_sum_gain_gradient, *sums, units.delta[:, own], normed[:, own], run.learned_rows)
        for rows in run.learned_parts(units):
            program.add(_normalize_backward, units.delta, normed, gain, *rows)

    run.tape.append(backward)
    return units


@inlined
def mean_of(values: Array) -> Any:
    total = ZERO
    for index in range(len(values)):
        total += values[index]
    return total / np.float32(len(values))


@step_kernel
def _normalize(units: Array, all_normed: Array, gain: Array, floor: float, first: int, end: int) -> None:
    """A row of `all_normed` keeps the standardized values, then one over their deviation. The shift follows `gain`.

    Results are raised to `floor`.
    """
    lowest = np.float32(floor)
    width = units.shape[1]
    shift = span(gain, width, width)
    for row in range(first, end):
        values, normed = row_of(units, row), row_of(all_normed, row)
        mean = mean_of(values)
        squares = ZERO
        for unit in range(width):
            squares += (values[unit] - mean) * (values[unit] - mean)
        inverse = ONE / np.sqrt(squares / np.float32(width) + np.float32(LAYER_NORM_EPS))
        normed[width] = inverse
        for unit in range(width):
            normed[unit] = (values[unit] - mean) * inverse
            value = normed[unit] * gain[unit] + shift[unit]
            values[unit] = lowest if value < lowest else value


@step_kernel
def _sum_gain_gradient(gain: Array, shift: Array, all_delta: Array, all_normed: Array, rows: int) -> None:
    for unit in range(len(gain)):
        gain[unit] = shift[unit] = ZERO
    for row in range(rows):
        delta, normed = row_of(all_delta, row), row_of(all_normed, row)
        for unit in range(len(gain)):
            shift[unit] += delta[unit]
            gain[unit] += delta[unit] * normed[unit]


@step_kernel
def _normalize_backward(all_delta: Array, all_normed: Array, gain: Array, first: int, end: int) -> None:
    width = all_delta.shape[1]
    for row in range(first, end):
        delta, normed = row_of(all_delta, row), row_of(all_normed, row)
        along = ZERO
        for unit in range(width):
            delta[unit] *= gain[unit]
        for unit in range(width):
            along += delta[unit] * normed[unit]
        mean = mean_of(delta)
        along /= np.float32(width)
        inverse = normed[width]
        for unit in range(width):
            delta[unit] = (delta[unit] - mean - normed[unit] * along) * inverse
