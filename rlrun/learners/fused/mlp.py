"""Forward and backward passes of a QNetwork, on its flat weights.

A layer's bias follows its weight in the buffer, and each row of activations ends in a 1. So one product applies
both, and one product gives both gradients.
"""

from typing import Any, NamedTuple

import numpy as np

from rlrun.compiled import inlined, kernel, pasted, span
from rlrun.learners.fused.blas import matmul
from rlrun.networks.dense import LAYER_NORM_EPS
from rlrun.networks.network import QNetwork
from rlrun.records import Array

ZERO, ONE = np.float32(0), np.float32(1)

# Offsets into the weights (`weight`, `gain`) and into the workspace (the rest), with each one's row stride.
LAYER = np.dtype(
    [
        (name, np.int64)
        for name in ("inputs", "outputs", "weight", "gain", "source", "source_stride", "result", "stride", "normed")
    ]
)


class Mlp(NamedTuple):
    layers: Array  # of LAYER; `gain` is 0 without layer norm
    work: Array  # activations, for a fixed number of rows
    delta: Array  # the loss's gradient, laid out as `work`
    state_of_row: Array  # for a discrete observation: which state each row holds; else empty
    row_of_state: Array  # its inverse, valid only where the two agree
    input_shift: Array
    input_scale: Array
    dueling: bool
    spare: Array  # room for one layer's transposed `delta`
    blas_limit: int


def plan(network: QNetwork, rows: int, blas_limit: int) -> Mlp:
    """A workspace for `rows` observations at a time, for a network whose parameters are flat."""
    observation = network.task.observation
    is_index = observation.kind == "index"
    denses, standardizer = [*network.torso.layers, network.head.layer], network.torso.standardizer
    layers = np.zeros(len(denses), LAYER)
    source, source_stride = 0, 0 if is_index else len(standardizer.scale) + 1
    end, ones = _aligned(rows * source_stride), []
    dense: Any
    for position, dense in enumerate(denses):
        inputs, outputs = dense.weight.shape
        stride = outputs if position == len(layers) - 1 else _aligned(outputs + 1)
        gain = dense.norm.weight.storage_offset() if dense.norm else 0
        result, normed = end, end + _aligned(rows * stride)
        weight = dense.weight.storage_offset()
        layers[position] = (inputs, outputs, weight, gain, source, source_stride, result, stride, normed)
        if source_stride:
            ones.append(source + inputs + source_stride * np.arange(rows))
        source, source_stride, end = result, stride, normed + (rows * stride if gain else 0)
    work = _aligned_zeros(end)
    for column in ones:
        work[column] = 1
    return Mlp(
        layers=layers,
        work=work,
        delta=_aligned_zeros(end),
        state_of_row=np.zeros(rows * is_index, np.int64),
        row_of_state=np.zeros(observation.inputs * is_index, np.int64),
        input_shift=standardizer.shift.numpy(),
        input_scale=standardizer.scale.numpy(),
        dueling=network.config.dueling,
        spare=_aligned_zeros((rows + 32) * int(layers["outputs"].max())),
        blas_limit=blas_limit,
    )


def _aligned(floats: int) -> int:
    return -(-floats // 16) * 16


def _aligned_zeros(floats: int) -> Array:
    padded = np.zeros(floats + 16, np.float32)
    return padded[-padded.ctypes.data % 64 // 4 :][:floats]


@pasted
def q_row(mlp: Mlp, flat: Array, row: int) -> Array:
    """One row's Q-values in `work`, or their gradient in `delta`."""
    head = mlp.layers[len(mlp.layers) - 1]
    return span(flat, head["result"] + row * head["stride"], head["outputs"] - mlp.dueling)


@inlined
def load(mlp: Mlp, obs: Array, used: int) -> int:
    """The row for one observation, with `used` rows taken: the next one, unless its state has a row already."""
    if len(mlp.state_of_row):
        state = int(obs[0])
        row = mlp.row_of_state[state]
        if row < used and mlp.state_of_row[row] == state:
            return int(row)
        mlp.row_of_state[state], mlp.state_of_row[used] = used, state
    else:
        inputs = span(mlp.work, used * (len(obs) + 1), len(obs))
        for column in range(len(obs)):
            inputs[column] = (np.float32(obs[column]) - mlp.input_shift[column]) * mlp.input_scale[column]
    return used


@kernel
def forward(mlp: Mlp, weights: Array, rows: int) -> None:
    work, last = mlp.work, len(mlp.layers) - 1
    for position in range(last + 1):
        layer = mlp.layers[position]
        inputs, outputs, stride = layer["inputs"], layer["outputs"], layer["stride"]
        weight, result = weights[layer["weight"] :], span(work, layer["result"], rows * stride)
        if layer["source_stride"]:
            source = (work[layer["source"] :], layer["source_stride"], False)
            matmul(
                (result, stride, False), source, (weight, outputs, False), (rows, inputs + 1, outputs), mlp.blas_limit
            )
        else:
            bias = span(weight, inputs * outputs, outputs)
            for row in range(rows):
                chosen, values = span(weight, mlp.state_of_row[row] * outputs, outputs), result[row * stride :]
                for unit in range(outputs):
                    values[unit] = chosen[unit] + bias[unit]
        if layer["gain"]:
            for row in range(rows):
                normed = span(work, layer["normed"] + row * stride, outputs + 1)
                _normalize(span(result, row * stride, outputs), normed, weights[layer["gain"] :])
        if position < last:
            for index in range(len(result)):
                result[index] = ZERO if result[index] < 0 else result[index]
        elif mlp.dueling:
            for row in range(rows):
                advantages = q_row(mlp, work, row)
                lift = result[row * stride + outputs - 1] - _mean(advantages)
                for action in range(len(advantages)):
                    advantages[action] += lift


@kernel
def backward(mlp: Mlp, weights: Array, gradient: Array, rows: int) -> None:
    """From the Q-values' gradient in `delta`, after `forward` with the same weights."""
    work, last = mlp.work, len(mlp.layers) - 1
    for position in range(last, -1, -1):
        layer = mlp.layers[position]
        inputs, outputs, stride = layer["inputs"], layer["outputs"], layer["stride"]
        result, delta = work[layer["result"] :], span(mlp.delta, layer["result"], rows * stride)
        if position < last:
            for index in range(len(delta)):
                delta[index] = delta[index] if result[index] > 0 else ZERO
        elif mlp.dueling:
            for row in range(rows):
                advantages = q_row(mlp, mlp.delta, row)
                mean = _mean(advantages)
                delta[row * stride + outputs - 1] = mean * np.float32(len(advantages))
                for action in range(len(advantages)):
                    advantages[action] -= mean
        if layer["gain"]:
            norm_gradient = span(gradient, layer["gain"], 2 * outputs)
            clear(norm_gradient)
            for row in range(rows):
                normed = span(work, layer["normed"] + row * stride, outputs + 1)
                _normalize_backward(span(delta, row * stride, outputs), normed, weights[layer["gain"] :], norm_gradient)
        weight_gradient = span(gradient, layer["weight"], (inputs + 1) * outputs)
        if layer["source_stride"]:
            source = (work[layer["source"] :], layer["source_stride"], True)
            matmul(
                (weight_gradient, outputs, False),
                source,
                (delta, stride, False),
                (inputs + 1, rows, outputs),
                mlp.blas_limit,
            )
        else:
            clear(weight_gradient)
            for row in range(rows):
                values = span(delta, row * stride, outputs)
                _accumulate(weight_gradient[mlp.state_of_row[row] * outputs :], values)
                _accumulate(weight_gradient[inputs * outputs :], values)
        if position:
            below, weight = mlp.delta[layer["source"] :], (weights[layer["weight"] :], outputs, True)
            above = (delta, stride, False)
            if mlp.blas_limit and outputs >= 16:
                # BLAS's in-place kernel for two transposed factors is twice as fast as that for one.
                above = (mlp.spare, _transpose(mlp.spare, delta, stride, rows, outputs), True)
            matmul((below, layer["source_stride"], False), above, weight, (rows, outputs, inputs), mlp.blas_limit)


@inlined
def _transpose(target: Array, source: Array, stride: int, rows: int, columns: int) -> int:
    """Returns the target's stride, which is padded so that a power of two does not crowd the cache's sets."""
    target_stride = (rows + 31) // 16 * 16
    for column in range(columns):
        values = span(target, column * target_stride, rows)
        for row in range(rows):
            values[row] = source[np.uint64(row * stride + column)]
    return target_stride


@inlined
def clear(values: Array) -> None:
    for index in range(len(values)):
        values[index] = ZERO


@inlined
def _accumulate(total: Array, values: Array) -> None:
    for index in range(len(values)):
        total[index] += values[index]


@inlined
def _mean(values: Array) -> Any:
    total = ZERO
    for index in range(len(values)):
        total += values[index]
    return total / np.float32(len(values))


@inlined
def _normalize(values: Array, normed: Array, gain: Array) -> None:
    """Layer norm (Ba et al., 2016). `normed` keeps the standardized values, then one over their deviation."""
    width, mean, squares = len(values), _mean(values), ZERO
    shift = gain[width:]
    for unit in range(width):
        squares += (values[unit] - mean) * (values[unit] - mean)
    inverse = ONE / np.sqrt(squares / np.float32(width) + np.float32(LAYER_NORM_EPS))
    normed[width] = inverse
    for unit in range(width):
        normed[unit] = (values[unit] - mean) * inverse
        values[unit] = normed[unit] * gain[unit] + shift[unit]


@inlined
def _normalize_backward(delta: Array, normed: Array, gain: Array, gain_gradient: Array) -> None:
    width, along = len(delta), ZERO
    _accumulate(gain_gradient[width:], delta)
    for unit in range(width):
        gain_gradient[unit] += delta[unit] * normed[unit]
        delta[unit] *= gain[unit]
    for unit in range(width):
        along += delta[unit] * normed[unit]
    mean, along, inverse = _mean(delta), along / np.float32(width), normed[width]
    for unit in range(width):
        delta[unit] = (delta[unit] - mean - normed[unit] * along) * inverse
