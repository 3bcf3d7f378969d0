"""A source to a frozen, checked config in which no value depends on another any more."""

from typing import Any

import msgspec
from msgspec.structs import replace

from rlrun.config import checks, yaml_text
from rlrun.config.convert import convert
from rlrun.config.schema import DEFAULT_STEPS, Clip, Config, EnvConfig, Schedule
from rlrun.config.source import Source, laid_over
from rlrun.errors import ConfigError

EVALUATIONS_A_RUN = 20
LOG_ROWS_A_RUN = 100
QUANTILES = 32
ATARI_NETWORK = {"frame_stack": 4, "hidden": (512,)}


def resolve(source: Source) -> Config:
    with source.locating_errors():
        # A heading whose keys are all commented out reads as null.
        given = {key: value for key, value in source.values.items() if value is not None or key not in _HEADINGS}
        config = _with_derived_defaults(convert(given, Config), given)
        checks.check(config)
        eval_env(config)
    return config


def resolve_for_task(config: Config, sees_only_choices: bool) -> Config:
    """The default that needs the environment. Longer windows speed up control tasks, and bias table-like ones."""
    n_step = config.algorithm.n_step or (1 if sees_only_choices else 5)
    return replace(config, algorithm=replace(config.algorithm, n_step=n_step))


def eval_env(config: Config) -> EnvConfig:
    """The environment to evaluate in: one copy of `env`, with `eval.env` laid over it."""
    base = msgspec.to_builtins(replace(config.env, num_envs=1, stepping="each", workers=0))
    top = config.eval.env or {}
    for key in ("num_envs", "stepping", "workers"):
        if top.get(key, base[key]) != base[key]:
            raise ConfigError(f"eval.env.{key}", "cannot apply: evaluation steps one copy of the environment")
    if "id" in top or "factory" in top:
        base.update(id=None, factory=None)
    env = convert(laid_over(base, top), EnvConfig, "eval.env")
    checks.check_env(env, "eval.env")
    return env


def to_yaml(config: Config) -> str:
    return yaml_text.dump(msgspec.to_builtins(config))


def refuse_overrides_outside(source: Source, allowed: tuple[str, ...], advice: str) -> None:
    for key in source.overridden:
        if not any(key == name or key.startswith(f"{name}.") for name in allowed):
            raise ConfigError(key, f"cannot change here (only {', '.join(allowed)} can). {advice}", "override")


_HEADINGS = {"env", "shaping", "network", "algorithm", "replay", "train", "eval", "checkpoint", "log"}


def _with_derived_defaults(config: Config, given: dict[str, Any]) -> Config:
    train, evaluation, log = config.train, config.eval, config.log
    if "steps" not in given.get("train", {}) and (train.episodes or train.time_limit is not None):
        train = replace(train, steps=None)
    horizon = train.steps or DEFAULT_STEPS
    if "every" not in given.get("eval", {}):
        evaluation = replace(evaluation, every=max(1000, horizon // EVALUATIONS_A_RUN))
    if "every" not in given.get("log", {}):
        log = replace(log, every=max(100, horizon // LOG_ROWS_A_RUN))

    def with_length(setting: Any) -> Any:
        if isinstance(setting, Schedule) and setting.steps is None:
            return replace(setting, steps=max(1, round(horizon * setting.default_share)))
        return setting

    algorithm, network, shaping = config.algorithm, config.network, config.shaping
    if network.head.type == "quantile":
        network = replace(network, head=replace(network.head, quantiles=network.head.quantiles or QUANTILES))
    if network.noisy and "epsilon" not in given.get("algorithm", {}):
        algorithm = replace(algorithm, epsilon=0.0)
    if config.env.api == "atari":
        shaping = shaping if "shaping" in given else (Clip(),)
        defaults = {name: value for name, value in ATARI_NETWORK.items() if name not in given.get("network", {})}
        network = replace(network, **defaults)
    return replace(
        config,
        shaping=shaping,
        network=network,
        train=train,
        eval=evaluation,
        log=log,
        algorithm=replace(algorithm, lr=with_length(algorithm.lr), epsilon=with_length(algorithm.epsilon)),
        replay=replace(config.replay, beta=with_length(config.replay.beta)),
    )
