"""Settles `network.image_size` and `network.grayscale`, which decide how each image is stored and convolved."""

import numpy as np
from msgspec.structs import replace

from rlrun.config.schema import Config, Function, Potential
from rlrun.errors import ConfigError
from rlrun.spaces.images import CLASSIC_SCREEN_FROM, SCREEN_FROM, Shrinking, auto_size, has_channels_first, sides_of
from rlrun.spaces.observations import ObservationSpec, Part

_LEAST_SHADES = 64  # Bytes with fewer are flags or counts, which a mean would destroy.
_LARGEST_BLOCK = 65_535  # pixels; up to here float32 holds their sum, as an ONNX model needs


def with_image_settings(config: Config, observation: ObservationSpec) -> ObservationSpec:
    parts = tuple(_as_stored(config, part) if part.is_frame else part for part in observation.parts)
    images = [part for part in parts if part.is_frame]
    if config.network.grayscale is True and images and all(_depth(config, part) != 1 for part in images):
        raise ConfigError(
            "network.grayscale", "cannot apply: it needs an image of three channels, for red, green and blue"
        )
    return replace(observation, parts=parts)


def require_same_images(config: Config, own: ObservationSpec, trained: ObservationSpec) -> None:
    """Refuses a given size or grayscale under which images are stored otherwise than the weights' were."""
    network = config.network
    shapes = {part.path: part.shape for part in trained.parts if part.is_frame}
    for part in with_image_settings(config, own).parts:
        if part.is_frame and (theirs := shapes.get(part.path)):
            is_first = has_channels_first(part.given_shape, network.channels)
            ours, sides = sides_of(part.shape, is_first), sides_of(theirs, is_first)
            problem = f"the weights store {part.name} with the shape {theirs}; leave this key out"
            if network.image_size != "auto" and ours[:2] != sides[:2]:
                raise ConfigError("network.image_size", problem)
            if network.grayscale != "auto" and ours[2] != sides[2]:
                raise ConfigError("network.grayscale", problem)


def _depth(config: Config, part: Part) -> int:
    return sides_of(part.shape, part.has_channels_first(config.network.channels))[2]


def _as_stored(config: Config, part: Part) -> Part:
    network = config.network
    channels_first = has_channels_first(part.shape, network.channels)
    height, width, depth = sides_of(part.shape, channels_first)
    has_shades = part.stored_as != np.uint8 or part.scale <= 1 / _LEAST_SHADES
    # The user's own code was written for the environment's frames.
    is_read_by_user = network.torso != "auto" or any(isinstance(term, Function | Potential) for term in config.shaping)
    size = (height, width)
    is_screen = False
    if network.image_size == "auto":
        is_screen = has_shades and min(size) >= SCREEN_FROM and not is_read_by_user
        size = auto_size(height, width) if is_screen else size
    elif network.image_size:
        wanted = (network.image_size,) * 2 if isinstance(network.image_size, int) else network.image_size
        size = (min(height, wanted[0]), min(width, wanted[1]))
        is_screen = has_shades and SCREEN_FROM <= min(size) < CLASSIC_SCREEN_FROM and network.torso == "auto"
    grayscale = network.grayscale is True and depth == 3
    if size == (height, width) and not grayscale:
        return replace(part, is_screen=is_screen)
    key = "network.grayscale" if size == (height, width) else "network.image_size"
    if not has_shades:
        raise ConfigError(key, f"cannot apply: {part.name} holds flags or small counts, which have no mean in bytes")
    if -(-height // size[0]) * -(-width // size[1]) > _LARGEST_BLOCK:
        raise ConfigError(key, f"would put over {_LARGEST_BLOCK:,} pixels of {part.name} into one")
    shrinking = Shrinking(part.shape, channels_first, size, grayscale)
    return replace(part, shape=shrinking.stored_shape, shrinking=shrinking, is_screen=is_screen)
