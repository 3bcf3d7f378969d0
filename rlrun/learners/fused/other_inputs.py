"""The numbers and flags that an input row holds beside its images or sets."""

from typing import Any

import numpy as np

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.learners.fused.inputs import standardized
from rlrun.learners.fused.passes import ZERO, Pass
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.sparse import one_hot_codes
from rlrun.records import Array


def other_inputs(run: Pass, network: Any, observations: list[Array], target: Array) -> None:
    """Writes them to `target`, standardized and with their codes one-hot."""
    program, torso, layout = run.program, network.torso, network.layout
    width = sum(part.width for part in network.task.observation.vector_parts)
    numbers = floats(run.capacity, layout.row_width(width))
    for own, obs in zip(np.split(numbers, len(observations)), observations, strict=True):
        frames, flags = layout.split(obs)
        for place in range(layout.stack if width else 0):
            stored = frames[:, place, : 4 * width // obs.itemsize].view(np.float32)
            program.add(_copy_columns, own[:, place * width :], stored)
        program.add(_copy_columns, own[:, layout.stack * width :], flags)
    if torso.codes:
        program.add(_expand_codes, target, *one_hot_codes(run, torso, [numbers])[:3])
    else:
        program.add(_copy_columns, target, standardized(run, torso.standardizer, [numbers]).values)


@step_kernel
def _copy_columns(target: Array, source: Array) -> None:
    for row in range(len(source)):
        values, given = row_of(target, row), row_of(source, row)
        for column in range(len(given)):
            values[column] = given[column]


@step_kernel
def _expand_codes(target: Array, indices: Array, values: Array, counts: Array) -> None:
    for row in range(len(target)):
        inputs = row_of(target, row)
        for column in range(len(inputs)):
            inputs[column] = ZERO
        for place in range(counts[row]):
            inputs[indices[row, place]] = values[row, place]
