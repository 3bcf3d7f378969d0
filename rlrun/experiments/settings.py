"""Reads the settings of `--grid` and `--search`, and flattens configs into dotted keys to compare and show them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from rlrun.config.resolve import to_values
from rlrun.config.schema import Config
from rlrun.config.yaml_text import join_key
from rlrun.errors import UserError
from rlrun.training.hooks.intervals import eval_interval, log_interval

ABSENT = "-"
AxesLike = Mapping[str, Any] | Sequence[str] | None
"""The values to try for each key, as a mapping or as texts of the form KEY=VALUES."""


def split_axes(axes: AxesLike, flag: str, form: str) -> Iterator[tuple[str, Any]]:
    """Yields each key and its values, which stay a text if they were one. `flag` and `form` are for the error."""
    if isinstance(axes, Mapping):
        yield from ((key, list(values) if isinstance(values, range) else values) for key, values in axes.items())
        return
    for text in [axes] if isinstance(axes, str) else axes or ():
        key, equals, values = text.partition("=")
        if not equals or not key.strip():
            raise UserError(f"{flag} {text!r}: write {form}")
        yield key.strip(), values


def label_of(overrides: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={shown(value)}" for key, value in overrides.items())


def shown(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() else _as_json(value)


def value_in(settings: dict[str, Any], key: str) -> Any:
    """Gives what a dotted key holds, or `ABSENT`."""
    value: Any = settings
    for name in key.split("."):
        value = value.get(name, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def differing(configs: Sequence[Config]) -> dict[str, list[str]]:
    """Maps each setting in which the configs differ, the seed aside, to its value in each config."""
    flat = [dict(_leaves("", to_values(config))) for config in configs]
    keys = dict.fromkeys(key for settings in flat for key in settings if key != "seed")
    return {
        key: [shown(settings[key]) if key in settings else ABSENT for settings in flat]
        for key in keys
        if len({_as_json(settings[key]) if key in settings else ABSENT for settings in flat}) > 1
    }


def changes(before: Config, now: Config) -> dict[str, list[str]]:
    """Like `differing`, but a length or an interval given as a number equals an `auto` that resolves to it."""
    if before.network.image_size is None and now.network.image_size == "auto" and now.env.api != "atari":
        before = replace(before, network=replace(before.network, image_size="auto"))  # Format 2 had no such key.
    for name in ("novelty", "hindsight"):  # Nor had it these.
        if (getattr(before.algorithm, name), getattr(now.algorithm, name)) == (0, "auto"):
            before = replace(before, algorithm=replace(before.algorithm, **{name: "auto"}))
    if (before.self_play.mixed, now.self_play.mixed) == (False, "auto"):
        before = replace(before, self_play=replace(before.self_play, mixed="auto"))
    written = differing([before, now])
    return written if differing([_written_out(before), _written_out(now)]) else {}


def _written_out(config: Config) -> Config:
    sections: dict[str, dict[str, Any]] = {
        "algorithm": {
            "epsilon_wait": config.longest_wait,
            "learning_starts": config.learning_starts,
            "train_freq": config.train_freq,
            "gradient_steps": config.updates_a_round,
            "weight_decay": config.weight_decay,
        },
        "replay": {"beta": config.train.with_length(config.replay.beta)},
        "eval": {"every": eval_interval(config)},
        "log": {"every": log_interval(config)},
    }
    for key, schedule in config.schedules.items():
        section, _, name = key.partition(".")
        sections[section][name] = schedule
    return replace(config, **{name: replace(getattr(config, name), **values) for name, values in sections.items()})


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(join_key(key, name), inner)
    else:
        yield key, value


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
