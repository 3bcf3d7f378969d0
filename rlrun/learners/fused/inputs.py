"""From stored observations to the first layer's input."""

import math
from typing import Any

import numpy as np

from rlrun.kernels.compiled import inlined, row_of, step_kernel
from rlrun.kernels.program import variable
from rlrun.learners.fused.passes import ONE, ZERO, Activations, Pass
from rlrun.records import Array


def standardized(run: Pass, standardizer: Any, observations: list[Array]) -> Activations:
    """The observations, `[rows, width]` each, take the pass's rows in turn."""
    inputs = Activations.hidden(run.capacity, observations[0].shape[1], is_input=True)
    shift, scale = standardizer.shift.numpy(), standardizer.scale.numpy()
    for values, obs in zip(np.split(inputs.values, len(observations)), observations, strict=True):
        run.program.add(_standardize, values, obs, shift, scale, standardizer.limits.numpy())
    return inputs


def one_hot(run: Pass, states: int, stack: int, observations: list[Array]) -> Activations:
    """Expands a stack of discrete observations, and keeps the flags that follow them."""
    inputs = Activations.hidden(run.capacity, observations[0].shape[1] + stack * (states - 1), is_input=True)
    for values, obs in zip(np.split(inputs.values, len(observations)), observations, strict=True):
        run.program.add(_expand, values, obs, states, stack)
    return inputs


def distinct_states(run: Pass, states: int, observations: list[Array]) -> tuple[Array, list[Array]]:
    """Gives each distinct state one row of the pass, and those of the first observations come first.

    The results are each row's state and each observation's row.
    """
    state_of_row, row_of_state = np.zeros(run.capacity, np.int64), np.zeros(states, np.int64)
    rows = [np.zeros(len(obs), np.int64) for obs in observations]
    counts = [variable() for _ in observations]
    for obs, own_rows, before, after in zip(observations, rows, [0, *counts], counts, strict=False):
        run.program.add(number_distinct, own_rows, after[None], obs[:, 0], before, state_of_row, row_of_state)
    run.learned_rows, run.rows = counts[0], counts[-1]
    return state_of_row, rows


@inlined
def compressed(value: Any, limits: Array) -> Any:
    """Gives what a `Standardizer` makes of a scaled value that lies beyond the first of its `limits`."""
    size = limits[0] + np.float32(math.log1p(abs(value) - limits[0]))
    size = size if size < limits[1] else limits[1]
    return size if value > 0 else -size


@step_kernel
def _standardize(inputs: Array, obs: Array, shift: Array, scale: Array, limits: Array) -> None:
    linear = limits[0]
    for row in range(len(obs)):
        values, stored = row_of(inputs, row), row_of(obs, row)
        is_far = False
        for column in range(len(values)):
            values[column] = value = (stored[column] - shift[column]) * scale[column]
            is_far |= abs(value) > linear
        for column in range(len(values) if is_far else 0):
            if abs(values[column]) > linear:
                values[column] = compressed(values[column], limits)


@step_kernel
def _expand(inputs: Array, obs: Array, states: int, stack: int) -> None:
    for row in range(len(obs)):
        values, stored = row_of(inputs, row), row_of(obs, row)
        for column in range(stack * states):
            values[column] = ZERO
        for place in range(stack):
            if stored[place] >= 0:
                values[place * states + stored[place]] = ONE
        for flag in range(len(stored) - stack):
            values[stack * states + flag] = stored[stack + flag]


@step_kernel
def number_distinct(rows: Array, count: Array, keys: Array, used: int, key_of_row: Array, row_of_key: Array) -> None:
    """Gives each new key the next row after the `used` ones. A `row_of_key` is stale unless `key_of_row` agrees."""
    for index in range(len(keys)):
        key = np.uint64(keys[index])
        row = row_of_key[key]
        if row >= used or key_of_row[np.uint64(row)] != keys[index]:
            row = row_of_key[key] = used
            key_of_row[used] = keys[index]
            used += 1
        rows[index] = row
    count[0] = used
