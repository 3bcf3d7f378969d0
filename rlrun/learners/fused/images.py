"""The first layer's input for an observation with images, the twin of `Torso.encode`."""

from typing import Any

import numpy as np

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.learners.fused.activations import relu
from rlrun.learners.fused.convolution import convolution
from rlrun.learners.fused.inputs import standardized
from rlrun.learners.fused.passes import ZERO, Activations, Pass
from rlrun.learners.fused.patches import convolve_patches
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.sparse import one_hot_codes
from rlrun.records import Array


def image_features(run: Pass, network: Any, observations: list[Array]) -> Activations:
    """Each image's outputs come first, and then the other parts and the flags."""
    torso, observation = network.torso, network.task.observation
    images = [(part, span) for part, span in observation.spans() if part.is_frame]
    is_alone = len(observation.parts) == 1 and not network.layout.flag_width
    if is_alone and len(torso.encoders[0].strides) == 1 and images[0][0].stored_as == np.uint8:
        return relu(run, convolution(run, network, images[0][0], observations))
    features = Activations.hidden(run.capacity, torso.first_inputs)
    features.has_zeros = True
    start = 0
    for encoder, (part, span) in zip(torso.encoders, images, strict=True):
        stacks = [network.layout.split(obs)[0][..., span].view(part.stored_as) for obs in observations]
        own = Activations(features.padded[:, start:], features.padded_delta[:, start:], encoder.outputs)
        convolve_patches(run, encoder, stacks, own)
        start += encoder.outputs
    if start < features.width:
        _add_other_inputs(run, network, observations, features.values[:, start:])
    return features


def _add_other_inputs(run: Pass, network: Any, observations: list[Array], target: Array) -> None:
    program, torso, layout = run.program, network.torso, network.layout
    width = sum(part.width for part in network.task.observation.vector_parts)
    numbers = floats(run.capacity, layout.row_width(width))
    for own, obs in zip(np.split(numbers, len(observations)), observations, strict=True):
        frames, flags = layout.split(obs)
        for place in range(layout.stack if width else 0):
            program.add(_copy_columns, own[:, place * width :], frames[:, place, : 4 * width].view(np.float32))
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
