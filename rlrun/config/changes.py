"""Which settings a later command on the same run may change."""

import json
import math
from collections.abc import Iterator
from operator import attrgetter

import msgspec

from rlrun.config.objects import is_given_again
from rlrun.config.schema import Config, DataConfig, Schedule, setting_keys
from rlrun.config.settings import Settings
from rlrun.errors import ConfigError

_HARDWARE = ("device", "threads", "replay.device", "env.workers", "env.worker_timeout", "env.ray")
_REACHING_A_GAME = ("env.command", "env.port", "env.arenas")
RESUME_MAY_CHANGE = ("train", "eval", "checkpoint", "log", "data.path", *_REACHING_A_GAME, *_HARDWARE)
_ONE_COPY = (
    "id",
    "factory",
    "command",
    "port",
    "arenas",
    "kwargs",
    "wrappers",
    "max_episode_steps",
    "limit_is_truncation",
    "played_by",
)
EVAL_MAY_CHANGE = (
    "eval",
    "log.info",
    "log.agent_returns",
    "seed",
    "device",
    "threads",
    "env.ray",
    *(f"env.{key}" for key in _ONE_COPY),
)
ESTIMATE_MAY_CHANGE = ("seed", "device", "threads", "data.max_episodes", "data.on_error", "data.pad_states")
START_ANEW = "To go on from these weights under other settings, use `rlrun train CONFIG train.init_from=RUN`"


def refuse_overrides_outside(source: Settings, allowed: tuple[str, ...], advice: str) -> None:
    for key in source.changed:
        if not _is_among(key, allowed):
            raise ConfigError(key, f"cannot change here (only {', '.join(allowed)} can). {advice}", "override")


def fixed_settings(config: Config) -> dict[str, str]:
    """Gives each setting that a resume must not change, as JSON. A checkpoint keeps them."""
    of_data = [f"data.{name}" for name in DataConfig.__struct_fields__ if config.data]
    keys = [key for key in setting_keys() + of_data if key != "data" and not _is_among(key, RESUME_MAY_CHANGE)]
    for key in [key for key in keys if isinstance(attrgetter(key)(config), Schedule)]:
        keys.remove(key)
        keys += [f"{key}.{name}" for name in Schedule.__struct_fields__]
    return {key: json.dumps(msgspec.to_builtins(attrgetter(key)(config))) for key in keys}


def refuse_edits(config: Config, saved: dict[str, str]) -> None:
    """Compares a run's config.yaml with the `fixed_settings` that its checkpoint was trained under."""
    now = fixed_settings(config)
    kept = [key for key in saved.keys() & now if is_given_again(json.loads(saved[key]), json.loads(now[key]))]
    if edited := [key for key in saved if key not in kept]:
        first = edited[0]
        others = f" (also changed: {', '.join(edited[1:])})" if edited[1:] else ""
        problem = f"is {now.get(first, 'missing')}, and the checkpoint was trained with {saved[first]}{others}"
        raise ConfigError(first, f"{problem}; put config.yaml back as it was. {START_ANEW}")


def schedule_notices(before: Config, now: Config) -> Iterator[str]:
    """Says what a resume under another limit does to the schedules."""
    if moved := [key for key, schedule in now.schedules.items() if schedule != before.schedules[key]]:
        yield f"these schedules follow the new limit: {', '.join(moved)}"
    lr, steps = now.algorithm.lr, before.train.steps or 0
    is_spent = isinstance(lr, Schedule) and lr.steps and lr.steps <= steps and lr.end < lr.start / 50
    if is_spent and (now.train.steps or math.inf) > steps:
        yield f"algorithm.lr has a fixed length and has run out, so further steps learn little. {START_ANEW}"


def _is_among(key: str, names: tuple[str, ...]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)
