"""What is different where a run learns from logged episodes: its defaults, and the settings that cannot apply."""

from operator import attrgetter
from typing import Any

from rlrun.config.schema import Config
from rlrun.errors import ConfigError

DEFAULTS: dict[str, Any] = {
    "network": {"hidden": (128, 64), "standardize": True},
    "algorithm": {"lr": {"start": 5e-3}, "target_sync_updates": 1, "target_tau": 0.02},
    "train": {"steps": 10_000},
}

_NO_PLAY = "a run from logged episodes plays nothing, and train.steps counts its updates"
_ALL_KEPT = "all logged episodes stay in the host's memory, and none in a checkpoint; see data.max_episodes"
_SCORES_IDS = "the network for logged episodes gives one plain value for one state and one id"
CANNOT_APPLY = {
    "env": "give either `env` or `data`; to evaluate in an environment, name it in eval.env",
    **dict.fromkeys((f"algorithm.{name}" for name in ("epsilon", "learning_starts", "train_freq")), _NO_PLAY),
    **dict.fromkeys(("algorithm.gradient_steps", "train.episodes"), _NO_PLAY),
    **dict.fromkeys(("replay.capacity", "replay.device", "checkpoint.replay"), _ALL_KEPT),
    **dict.fromkeys((f"network.{name}" for name in ("head", "dueling", "noisy", "frame_stack")), _SCORES_IDS),
    **dict.fromkeys((f"network.{name}" for name in ("channels", "last_action", "mixer", "share")), _SCORES_IDS),
    "algorithm.munchausen": "the target for logged episodes is the best legal id's value",
}


def check_offline(config: Config) -> None:
    for key, reason in CANNOT_APPLY.items():
        if attrgetter(key)(config) != attrgetter(key)(Config()):
            raise ConfigError(key, f"cannot apply with `data`: {reason}")
    if config.backend == "fused":
        raise ConfigError("backend", "the fused learner does not take logged episodes; use `auto` or `torch`")
    if not config.network.hidden:
        raise ConfigError("network.hidden", "needs a layer in which a state and an id meet")
    if config.train.stop_at_return is not None and not config.can_be_judged:
        raise ConfigError("train.stop_at_return", "needs a return: give eval.env or eval.scorer")
