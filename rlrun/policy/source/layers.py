"""The networks' layers, written once in primitives. A function that returns nothing changes its values in place."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from rlrun.networks.codes import LARGEST_REST, OneHotCodes
from rlrun.networks.dense import Dense
from rlrun.networks.standardizer import Standardizer
from rlrun.policy.source.primitives import Code, Expression, View, call


def weight_of(code: Code, name: str, values: Tensor) -> View:
    return code.weight(name, values.detach().numpy())


def fill(code: Code, values: View, number: float = 0.0) -> None:
    for i in code.loop(values.size):
        code.set(values[i], number)


def copy(code: Code, target: View, values: View) -> None:
    for i in code.loop(target.size):
        code.set(target[i], values[i])


def add(code: Code, sums: View, values: View) -> None:
    for i in code.loop(sums.size):
        code.add(sums[i], values[i])


def matrix_of(layer: Dense) -> Tensor:
    """Gives `[inputs, outputs]`."""
    return layer.weight.T if layer.is_transposed else layer.weight


def affine(code: Code, values: View, matrix: Tensor, bias: Tensor) -> View:
    sums = code.buffer("layer", bias.numel())
    copy(code, sums, weight_of(code, "bias", bias))
    code.add_product(sums, values, weight_of(code, "matrix", matrix))
    return sums


def dense(code: Code, values: View, layer: Dense) -> View:
    """A noisy layer takes its mean weights."""
    sums = affine(code, values, matrix_of(layer), layer.bias)
    layer_norm(code, sums, layer.norm)
    return sums


def layer_norm(code: Code, values: View, norm: nn.Module | None) -> None:
    if not isinstance(norm, nn.LayerNorm):
        return
    mean = code.variable("mean", 0.0)
    for i in code.loop(values.size):
        code.add(mean, values[i] / values.size)
    variance = code.variable("variance", 0.0)
    for i in code.loop(values.size):
        code.add(variance, (values[i] - mean) * (values[i] - mean) / values.size)
    deviation = code.variable("deviation", call("sqrt", variance + norm.eps))
    gain, bias = weight_of(code, "gain", norm.weight), weight_of(code, "bias", norm.bias)
    for i in code.loop(values.size):
        code.set(values[i], (values[i] - mean) / deviation * gain[i] + bias[i])


def activate(code: Code, values: View, activation: str) -> None:
    for i in code.loop(values.size):
        if activation == "relu":
            with code.when(values[i] < 0):
                code.set(values[i], 0.0)
        else:
            results = {"tanh": call("tanh", values[i]), "silu": values[i] * _sigmoid(values[i])}
            code.set(values[i], results[activation])


def _sigmoid(value: Expression) -> Expression:
    """With tanh it cannot overflow, which is an error in Python."""
    return (call("tanh", value / 2) + 1) / 2


def gru(code: Code, features: View, memory: View, core: Any) -> tuple[View, View]:
    """Gives the core's output before its activation, and the next memory."""
    size = memory.size
    gates = dense(code, features, core.from_input)
    carried = dense(code, memory, core.from_carry)
    joined = code.buffer("joined", features.size + size)
    copy(code, joined.part(0, features.size), features)
    next_memory = joined.part(features.size, size)
    for i in code.loop(size):
        reset = code.variable("reset", _sigmoid(gates[i] + carried[i]))
        update = code.variable("update", _sigmoid(gates[size + i] + carried[size + i]))
        candidate = call("tanh", gates[2 * size + i] + reset * carried[2 * size + i])
        code.set(next_memory[i], (1 - update) * candidate + update * memory[i])
    return dense(code, joined, core.output), next_memory


def standardize(code: Code, target: View, values: View, fitted: Standardizer) -> None:
    """Beyond the first limit a value grows by the logarithm, and at the second it is cut off."""
    shift, scale = weight_of(code, "shift", fitted.shift), weight_of(code, "scale", fitted.scale)
    limits = weight_of(code, "limits", fitted.limits)
    for i in code.loop(target.size):
        scaled = code.variable("scaled", (values[i] - shift[i]) * scale[i])
        with code.when(call("abs", scaled) > limits[0]):
            grown = limits[0] + call("log", call("abs", scaled) - limits[0] + 1)
            code.set(scaled, call("sign", scaled) * call("min", grown, limits[1]))
        code.set(target[i], scaled)


def one_hot_codes(code: Code, inputs: View, stored: View, codes: OneHotCodes) -> None:
    """Does what `OneHotCodes` does. `inputs` begins with the standardized values."""
    fill(code, inputs.part(stored.size, codes.added_inputs))
    coded = np.flatnonzero(codes.sizes)
    columns = code.table("code_columns", coded)
    firsts = code.table("first_codes", codes.firsts[coded], "double")
    last_ranks = code.table("last_ranks", codes.sizes[coded] - 1, "double")
    starts = code.table("code_starts", codes.starts[coded])
    for i in code.loop(len(coded)):
        distance = code.variable("distance", stored[columns[i]] - firsts[i])
        rank = code.variable("rank", call("min", call("max", call("ceil", distance - 0.5), 0.0), last_ranks[i]), "int")
        with code.when(rank > 0):
            code.set(inputs[starts[i] + rank - 1], 1.0)
        code.set(inputs[columns[i]], 0.0)
        if codes.has_guesses:
            with code.when(code.table("is_guess", codes.guessed[coded])[i] > 0):
                root = call("min", call("sqrt", call("abs", distance - rank)), LARGEST_REST)
                code.set(inputs[columns[i]], call("sign", distance - rank) * root)


def expectations(code: Code, logits: View, support: View) -> View:
    """Gives, for each row of logits, the dot product of its softmax with `support`."""
    values = code.buffer("expected", logits.size // support.size)
    for i in code.loop(values.size):
        row = logits.row(i, support.size)
        highest = code.variable("highest", row[0])
        for j in code.loop(row.size):
            code.set(highest, call("max", highest, row[j]))
        total = code.variable("total", 0.0)
        weighted = code.variable("weighted", 0.0)
        for j in code.loop(row.size):
            share = code.variable("share", call("exp", row[j] - highest))
            code.add(total, share)
            code.add(weighted, share * support[j])
        code.set(values[i], weighted / total)
    return values
