"""Turns a source into a frozen, checked config in which every default is filled in."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from rlrun.config import yaml_text
from rlrun.config.conflicts import NOT_WITH_DATA, NOT_WITH_PQN, config_conflicts, env_conflicts, refuse, task_conflicts
from rlrun.config.convert import convert
from rlrun.config.defaults import PROFILES
from rlrun.config.facts import NO_FACTS, Facts, Taken
from rlrun.config.schema import Config, EnvConfig, NetworkConfig
from rlrun.config.settings import SCHEDULES, Settings, laid_over
from rlrun.config.sizes import size_conflicts
from rlrun.errors import ConfigError, UserError
from rlrun.store import archive
from rlrun.store.migrations import FORMAT_VERSION
from rlrun.store.run_folder import find_weights

_HEADINGS = {"env", "shaping", "network", "algorithm", "replay", "self_play", "train", "eval", "checkpoint", "log"}
_KEYS_OF_TASKS = dict.fromkeys(key for profile in PROFILES if profile.needs_task for key in profile.values)


class ConfigWithoutTask(Config, frozen=True):
    """Its `open_keys` were not written, and get other defaults for some environments. So `to_yaml` leaves them out."""

    open_keys: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and to_values(self) == to_values(other)


def resolve(source: Settings, facts: Facts = NO_FACTS) -> Config:
    """Without `facts`, the settings that the environment or the logs decide stay `auto` or null."""
    with source.locating_errors():
        # A heading whose keys are all commented out reads as null.
        values = {key: value for key, value in source.values.items() if value is not None or key not in _HEADINGS}
        _require_known_format(values.pop("format", FORMAT_VERSION))
        config = convert(values, Config)
        open_keys = tuple(key for key in _KEYS_OF_TASKS if _with_default(values, key, ..., False) != values)
        facts = facts._replace(inherited=_inherited_network(config), rollout_steps=config.replay.rollout_steps)
        given_batch_size = None if "algorithm.batch_size" in open_keys else config.algorithm.batch_size
        facts = facts._replace(arenas=config.env.arenas, given_batch_size=given_batch_size)
        for profile in PROFILES:
            facts = facts._replace(steps=config.train.steps, lanes=config.env.num_envs)
            if profile.applies(config, facts):
                for key, value in profile.values.items():
                    default = msgspec.to_builtins(value.read(facts)) if isinstance(value, Taken) else value
                    values = _with_default(values, key, default, profile.replaces_auto)
                config = convert(values, Config)
        refuse(config_conflicts(config))
        if facts.task:
            refuse(task_conflicts(config, facts.task, facts.suits_negamax))
        refuse(size_conflicts(config, facts.task))
        if config.has_env:
            eval_env(config)
    return config if facts.task or config.is_offline else ConfigWithoutTask(**asdict(config), open_keys=open_keys)


def eval_env(config: Config, lanes: int = 1) -> EnvConfig:
    """Gives the environment to evaluate in: `env` with `eval.env` laid over it. Several lanes go to workers too."""
    base = msgspec.to_builtins(replace(config.env, num_envs=1, stepping="each", workers=0, ray=None))
    top = config.eval.env or {}
    for key in ("num_envs", "stepping", "workers", "ray"):
        if top.get(key, base[key]) != base[key]:
            raise ConfigError(
                f"eval.env.{key}", "cannot apply: evaluation steps one copy of the environment, or eval.num_envs"
            )
    if top.keys() & {"id", "factory"}:
        base.update(command=None, port=None, arenas=None)
    if top.keys() & {"id", "factory", "command"} or top.get("port") is not None:
        base.update(id=None, factory=None)
    env = convert(laid_over(base, top), EnvConfig, "eval.env")
    refuse(env_conflicts(env), "eval.")
    if top and env.port and env.port == config.env.port:
        raise ConfigError("eval.env.port", f"must differ from env.port, {env.port}, since eval.env is a second game")
    if lanes == 1:
        return env
    return replace(env, num_envs=lanes, workers=min(config.env.workers, lanes), ray=config.env.ray)


def to_values(config: Config, leaves_open: bool = False) -> dict[str, Any]:
    """Gives the settings that apply as plain values, under the format that they are written in.

    With `leaves_open`, it omits those that the environment is still to decide.
    """
    values = {"format": FORMAT_VERSION, **msgspec.to_builtins(config)}
    open_keys = values.pop("open_keys", ())
    for section, _, name in (key.partition(".") for key in SCHEDULES):
        if isinstance(schedule := values[section][name], dict):
            kept = getattr(getattr(config, section), name).lengths or {"share": schedule["share"]}
            values[section][name] = {"start": schedule["start"], "end": schedule["end"], **kept}
    for key in (
        *((*NOT_WITH_DATA, "data.share", "data.pretrain_updates") if config.is_offline else ()),
        *((*NOT_WITH_PQN, "algorithm.sequence_length") if config.replay.rollout_steps else ()),
        *(() if config.env.takes_turns else ("self_play", "eval.opponent")),
    ):
        section, _, name = key.rpartition(".")
        del values.get(section, values)[name]
    if config.is_offline and config.env.takes_turns:
        values["env"] = {"api": config.env.api}
    for key in open_keys if leaves_open else ():
        _leave_out(values, key)
    return values


def _leave_out(values: dict[str, Any], key: str) -> None:
    """Removes a dotted key. A number that stands in for a schedule with that key goes as a whole."""
    name, _, rest = key.partition(".")
    if rest and isinstance(values.get(name), dict):
        _leave_out(values[name], rest)
    else:
        values.pop(name, None)


def to_yaml(config: Config) -> str:
    return yaml_text.dump(to_values(config, leaves_open=True))


def is_as_written(path: Path) -> bool:
    """Says whether this config file is just as `to_yaml` writes one, so that writing it again loses nothing."""
    values = Settings(path).values
    return {"seed", "network", "log"} <= values.keys() and path.read_bytes() == yaml_text.dump(values).encode()


def _require_known_format(stated: Any) -> None:
    """`Settings` has brought an earlier format to today's."""
    if stated != FORMAT_VERSION:
        remedy = "upgrade rlrun" if type(stated) is int and stated > FORMAT_VERSION else "leave the key out"
        raise ConfigError("format", f"is {stated!r}, and this rlrun reads 1 to {FORMAT_VERSION}; {remedy}")


def _inherited_network(config: Config) -> NetworkConfig | None:
    if config.train.init_from:
        with suppress(UserError):  # Starting the run reports what is wrong with those weights.
            saved = archive.load(find_weights(config.train.init_from, last=False), "weights")
            return msgspec.convert(saved["network"], NetworkConfig)
    return None


def _with_default(values: Any, key: str, default: Any, replaces_auto: bool) -> Any:
    """Gives `values` with `default` under the dotted key, unless they have a value there or a number above it."""
    if not isinstance(values, dict):
        return values
    name, _, rest = key.partition(".")
    if rest:
        return values | {name: _with_default(values.get(name, {}), rest, default, replaces_auto)}
    is_open = name not in values or (replaces_auto and values[name] in ("auto", None))
    return values | {name: default} if is_open else values
