"""What the fused learner does not support, and so leaves to the torch learner."""

import msgspec
import numpy as np

from rlrun.config.schema import Config
from rlrun.networks.convolutions import CLASSIC_FROM, has_channels_first
from rlrun.spaces.task import TaskSpec


def unsupported(config: Config, task: TaskSpec) -> str | None:
    """Names the first thing about this agent that the fused learner does not support, if there is one."""
    if task.observation.kind == "frames" and (images := _unsupported_images(config, task)):
        return images
    if config.network.action_ids and config.algorithm.sequence_length:
        return "sequences of logged episodes" if config.data else "sequences with action ids"
    if config.network.carry_width and not config.network.hidden:
        return "memory without a hidden layer"
    if config.network.torso != "auto":
        return f"network.torso={msgspec.json.encode(config.network.torso).decode()}"
    if config.train.conv_dtype != "float32":
        return f'train.conv_dtype="{config.train.conv_dtype}"'
    return None


def _unsupported_images(config: Config, task: TaskSpec) -> str | None:
    """The kernels have only the small convolution, over one image of bytes that is the whole input."""
    image, *others = task.observation.parts
    if others or task.agents > 1 or config.network.last_action:
        return "an image beside other inputs"
    if image.stored_as != np.uint8:
        return "an image of floats"
    sides = image.shape[-2:] if has_channels_first(image.shape, config.network.channels) else image.shape[:2]
    return f"an image of {CLASSIC_FROM} or more pixels a side" if min(sides) >= CLASSIC_FROM else None
