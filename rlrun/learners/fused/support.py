"""What the fused learner supports. A setting that is not listed here goes to the torch learner once it is changed."""

from operator import attrgetter

import msgspec
import numpy as np

from rlrun.config.schema import Config, setting_keys
from rlrun.networks.convolutions import CLASSIC_FROM, has_channels_first
from rlrun.spaces.task import TaskSpec

# The kernels implement every value of these settings.
IMPLEMENTED = {
    "": "data",
    "network": "hidden head dueling layer_norm noisy initial_q standardize frame_stack channels last_action mixer "
    "mixer_width share categorical branching activation memory memory_size action_ids",
    "algorithm": "double gamma n_step lr batch_size target_sync_updates target_tau loss grad_clip "
    "adam_eps weight_decay munchausen munchausen_alpha munchausen_tau munchausen_floor cql "
    "td_lambda sequence_length burn_in imitation",
    "replay": "prioritized alpha beta",
}
# These settings do not change what an update computes.
UNRELATED = {
    "": "seed device backend threads shaping",
    "env": "id factory command api kwargs wrappers max_episode_steps limit_is_truncation num_envs stepping workers ray "
    "mask_method mask_layout worker_timeout team_reward one_hot_actions timeout_mask life_loss_is_terminal",
    "algorithm": "epsilon epsilon_repeat epsilon_wait reward_scale learning_starts train_freq gradient_steps",
    "replay": "capacity device",
    "self_play": "target past_opponents",
    "train": "steps episodes time_limit stop_at_return init_from callbacks overlap",
    "eval": "every episodes extra_share metric num_envs epsilon max_episode_steps env shared_env scorer opponent",
    "checkpoint": "every replay",
    "log": "every info tensorboard",
}
# The kernels implement only the default of these settings.
DEFAULT_ONLY = {"network": "torso", "train": "conv_dtype"}


def keys_in(*tables: dict[str, str]) -> set[str]:
    return {f"{part}.{name}".lstrip(".") for table in tables for part in table for name in table[part].split()}


def unsupported(config: Config, task: TaskSpec) -> str | None:
    """Names the first thing about this agent that the fused learner does not support, if there is one."""
    if task.observation.kind == "frames" and (images := _unsupported_images(config, task)):
        return images
    if config.network.action_ids and config.algorithm.sequence_length:
        return "sequences of logged episodes" if config.data else "sequences with action ids"
    if config.network.carry_width and not config.network.hidden:
        return "memory without a hidden layer"
    supported = keys_in(IMPLEMENTED, UNRELATED)
    for key in setting_keys():
        if key not in supported and (value := attrgetter(key)(config)) != attrgetter(key)(Config()):
            return f"{key}={msgspec.json.encode(value).decode()}"
    return None


def _unsupported_images(config: Config, task: TaskSpec) -> str | None:
    """The kernels have the one small convolution, over an image of bytes that is the whole input."""
    image, *others = task.observation.parts
    if others or task.agents > 1 or config.network.last_action:
        return "an image beside other inputs"
    if image.stored_as != np.uint8:
        return "an image of floats"
    sides = image.shape[-2:] if has_channels_first(image.shape, config.network.channels) else image.shape[:2]
    return f"an image of {CLASSIC_FROM} or more pixels a side" if min(sides) >= CLASSIC_FROM else None
