"""Layer normalization (Ba et al., 2016)."""

import math
from typing import Any

import numpy as np
from torch import nn

from rlrun.kernels.compiled import inlined, row_of, span, step_kernel
from rlrun.kernels.program import variable
from rlrun.learners.fused.passes import ONE, ZERO, Activations, Pass, clear
from rlrun.learners.fused.products import Share, floats, rows_of_share
from rlrun.networks.dense import LAYER_NORM_EPS
from rlrun.records import Array


def layer_norm(run: Pass, norm: nn.Module | None, units: Activations) -> Activations:
    """Works in place, and does nothing for a layer without the norm."""
    if isinstance(norm, nn.LayerNorm):
        gain, gradient = run.weights.views(norm.weight, norm.bias)
        normed = floats(*units.padded.shape)
        floor = variable(-math.inf)
        for share in run.program.shares(units.values.size // 4):
            run.program.add(_normalize, units.values, normed, gain, floor, run.rows, share)
        run.program.offer_relu(units.values, floor)
        run.on_backward(_normalize_backward, units.delta, normed, gain, gradient, run.learned_rows)
        run.on_backward(clear, gradient, 2, units.width)
    return units


@inlined
def mean_of(values: Array) -> Any:
    total = ZERO
    for index in range(len(values)):
        total += values[index]
    return total / np.float32(len(values))


@step_kernel
def _normalize(units: Array, all_normed: Array, gain: Array, floor: float, rows: int, share: Share) -> None:
    """A row of `all_normed` keeps the standardized values, then one over their deviation. The shift follows `gain`.

    Results are raised to `floor`.
    """
    lowest = np.float32(floor)
    width = units.shape[1]
    shift = span(gain, width, width)
    for row in rows_of_share(rows, share):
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
def _normalize_backward(all_delta: Array, all_normed: Array, gain: Array, gain_gradient: Array, rows: int) -> None:
    width = all_delta.shape[1]
    shift_gradient = span(gain_gradient, width, width)
    for row in range(rows):
        delta, normed = row_of(all_delta, row), row_of(all_normed, row)
        along = ZERO
        for unit in range(width):
            shift_gradient[unit] += delta[unit]
        for unit in range(width):
            gain_gradient[unit] += delta[unit] * normed[unit]
            delta[unit] *= gain[unit]
        for unit in range(width):
            along += delta[unit] * normed[unit]
        mean = mean_of(delta)
        along /= np.float32(width)
        inverse = normed[width]
        for unit in range(width):
            delta[unit] = (delta[unit] - mean - normed[unit] * along) * inverse
