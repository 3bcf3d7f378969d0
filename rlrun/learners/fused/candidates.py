"""The layers that each candidate of a state passes through, the twin of `CandidateHead`."""

from typing import Any

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.learners.fused.activations import activate
from rlrun.learners.fused.layer_norm import layer_norm
from rlrun.learners.fused.layers import dense
from rlrun.learners.fused.passes import Activations, Pass
from rlrun.records import Array


def candidate_scores(run: Pass, head: Any, units: Activations, features: Activations, states: Array) -> Activations:
    """`units` are the results of `from_id`. Each candidate joins the `features` at its entry of `states`."""
    add_rows_of(run, units, features, states)
    units = layer_norm(run, head.norm, units)
    for layer in head.layers[:-1]:
        units = dense(run, layer, activate(run, units))
    return dense(run, head.layer, activate(run, units), Activations.output(run.capacity, len(head.layer.bias)))


def state_values(run: Pass, head: Any, features: Activations, states: Array) -> Activations:
    """For dueling: gives the value of the `features` at each of `states`. Backward adds to their `delta`."""
    units = Activations.hidden(run.capacity, features.width)
    run.program.add(take_rows, units.values, features.values, states, run.rows)
    run.on_backward(_add_backward, features.delta, units.delta, states, run.learned_rows)
    layer = head.state_value
    return dense(run, layer, activate(run, units), Activations.output(run.capacity, len(layer.bias)))


def add_rows_of(run: Pass, units: Activations, source: Activations, rows: Array) -> None:
    """Adds these rows of `source` to `units`, in place. Backward adds to the source's `delta`."""
    run.program.add(add_indexed, units.values, source.values, rows, run.rows)
    run.on_backward(_add_backward, source.delta, units.delta, rows, run.learned_rows)


@step_kernel
def take_rows(target: Array, source: Array, index: Array, rows: int) -> None:
    for row in range(rows):
        values, taken = row_of(target, row), row_of(source, index[row])
        for column in range(len(values)):
            values[column] = taken[column]


@step_kernel
def add_indexed(units: Array, source: Array, index: Array, rows: int) -> None:
    for row in range(rows):
        values, added = row_of(units, row), row_of(source, index[row])
        for unit in range(len(values)):
            values[unit] += added[unit]


@step_kernel
def _add_backward(source_delta: Array, delta: Array, index: Array, rows: int) -> None:
    for row in range(rows):
        total, slopes = row_of(source_delta, index[row]), row_of(delta, row)
        for unit in range(len(slopes)):
            total[unit] += slopes[unit]
