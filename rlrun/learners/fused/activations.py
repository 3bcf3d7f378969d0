"""ReLU, tanh and SiLU, and an exponential that vectorizes."""

from typing import Any

import numpy as np

from rlrun.kernels.compiled import inlined, row_of, span, step_kernel
from rlrun.learners.fused.loops import map_into
from rlrun.learners.fused.passes import ONE, ZERO, Activations, Pass
from rlrun.records import Array

_LARGEST_POWER = np.float32(60)  # beyond it, a product with the result would soon be denormal or infinite


def activate(run: Pass, units: Activations) -> Activations:
    """Applies `network.activation`."""
    return {"relu": relu, "tanh": tanh, "silu": silu}[run.weights.network.config.activation](run, units)


def relu(run: Pass, units: Activations) -> Activations:
    """Works in place and over the padding too, so that one loop covers all rows."""
    values = units.padded.ravel()
    stride = units.padded.shape[1]
    if not run.program.fold_relu(units.values):
        run.program.add(_relu, values, run.rows, stride)

    def backward() -> None:
        for rows in run.learned_parts(units):
            run.program.add(_relu_backward, units.padded_delta.ravel(), values, *rows, stride)

    run.tape.append(backward)
    units.has_zeros = True
    return units


def tanh(run: Pass, units: Activations) -> Activations:
    """Works in place, row by row, since the 1 that follows each row must stay."""
    run.program.add(_tanh, units.values, run.rows)
    run.on_backward(_tanh_backward, units.delta, units.values, run.learned_rows)
    return units


def silu(run: Pass, source: Activations) -> Activations:
    result = Activations.hidden(run.capacity, source.width)
    run.program.add(_silu, result.values, source.values, run.rows)
    run.on_backward(_silu_backward, source.delta, result.delta, source.values, run.learned_rows)
    return result


@inlined
def exp(power: Any) -> Any:
    """Gives e to the power, to within a few roundings. The power is clamped to ±60."""
    power = np.copysign(abs(power) if abs(power) < _LARGEST_POWER else _LARGEST_POWER, power)
    twos = np.rint(power * np.float32(1.4426950408889634))
    rest = power - twos * np.float32(0.6931471805599453)
    series = np.float32(1 / 24) + rest * (np.float32(1 / 120) + rest * np.float32(1 / 720))
    series = ONE + rest * (ONE + rest * (np.float32(1 / 2) + rest * (np.float32(1 / 6) + rest * series)))
    return series * np.int32((np.int32(twos) + 127) << 23).view(np.float32)


@step_kernel
def _relu(values: Array, rows: int, stride: int) -> None:
    """Computes (x + |x|) / 2. A branch would become a masked store, which is slow on AMD's processors."""
    for index in range(rows * stride):
        values[index] = (values[index] + abs(values[index])) * np.float32(0.5)


@step_kernel
def _relu_backward(all_delta: Array, all_values: Array, first: int, end: int, stride: int) -> None:
    delta = span(all_delta, first * stride, (end - first) * stride)
    values = span(all_values, first * stride, len(delta))
    for index in range(len(delta)):
        delta[index] = delta[index] if values[index] > 0 else ZERO


@inlined
def tanh_of(value: Any) -> Any:
    grown = exp(value + value)
    return (grown - ONE) / (grown + ONE)


@step_kernel
def _tanh(units: Array, rows: int) -> None:
    for row in range(rows):
        map_into(row_of(units, row), tanh_of, (row_of(units, row),))


@step_kernel
def _tanh_backward(delta: Array, units: Array, rows: int) -> None:
    for row in range(rows):
        slopes, values = row_of(delta, row), row_of(units, row)
        for unit in range(len(slopes)):
            slopes[unit] *= ONE - values[unit] * values[unit]


@inlined
def _silu_of(value: Any) -> Any:
    return value / (ONE + exp(-value))


@inlined
def _silu_slope(value: Any, above: Any) -> Any:
    sigmoid = ONE / (ONE + exp(-value))
    return above * sigmoid * (ONE + value * (ONE - sigmoid))


@step_kernel
def _silu(result: Array, source: Array, rows: int) -> None:
    for row in range(rows):
        map_into(row_of(result, row), _silu_of, (row_of(source, row),))


@step_kernel
def _silu_backward(source_delta: Array, result_delta: Array, source: Array, rows: int) -> None:
    for row in range(rows):
        map_into(row_of(source_delta, row), _silu_slope, (row_of(source, row), row_of(result_delta, row)))
