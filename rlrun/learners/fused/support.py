"""What the fused learner supports. A setting that is not listed here goes to the torch learner once it is changed."""

from operator import attrgetter

import msgspec

from rlrun.config.schema import Config, setting_keys
from rlrun.spaces.task import TaskSpec

# The kernels implement every value of these settings.
IMPLEMENTED = {
    "network": "hidden dueling layer_norm initial_q standardize frame_stack last_action",
    "algorithm": "double gamma n_step lr batch_size target_sync_updates target_tau loss grad_clip "
    "adam_eps weight_decay",
    "replay": "prioritized alpha beta",
}
# These settings do not change what an update computes.
UNRELATED = {
    "": "seed device backend threads shaping",
    "env": "id factory api kwargs wrappers max_episode_steps limit_is_truncation num_envs stepping workers "
    "mask_method mask_layout worker_timeout team_reward one_hot_actions timeout_mask life_loss_is_terminal",
    "algorithm": "epsilon learning_starts train_freq gradient_steps",
    "replay": "capacity device",
    "train": "steps episodes time_limit stop_at_return init_from overlap",
    "eval": "every episodes num_envs epsilon max_episode_steps env shared_env scorer",
    "checkpoint": "every replay",
    "log": "every tensorboard",
}
# The kernels implement only the default of these settings.
DEFAULT_ONLY = {
    "": "data",
    "train": "conv_dtype",
    "network": "torso head noisy channels mixer mixer_width share",
    "algorithm": "munchausen munchausen_alpha munchausen_tau munchausen_floor cql",
}


def keys_in(*tables: dict[str, str]) -> set[str]:
    return {f"{part}.{name}".lstrip(".") for table in tables for part in table for name in table[part].split()}


def unsupported(config: Config, task: TaskSpec) -> str | None:
    """Names the first thing about this agent that the fused learner does not support, if there is one."""
    if task.observation.kind == "frames":
        return "frames"
    if task.observation.kind == "index" and (config.network.frame_stack > 1 or config.network.last_action):
        return "a stack or the last action beside a discrete observation"
    supported = keys_in(IMPLEMENTED, UNRELATED) | ({"network.mixer"} if config.network.mixer == "vdn" else set())
    for key in setting_keys():
        if key not in supported and (value := attrgetter(key)(config)) != attrgetter(key)(Config()):
            return f"{key}={msgspec.json.encode(value).decode()}"
    return None
