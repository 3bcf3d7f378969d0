"""The first layer's input for an observation with images, the twin of `Torso.encode`."""

from typing import Any

import numpy as np

from rlrun.learners.fused.activations import relu
from rlrun.learners.fused.convolution import convolution
from rlrun.learners.fused.other_inputs import other_inputs
from rlrun.learners.fused.passes import Activations, Pass
from rlrun.learners.fused.patches import convolve_patches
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
        other_inputs(run, network, observations, features.values[:, start:])
    return features
