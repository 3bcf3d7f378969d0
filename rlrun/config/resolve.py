"""Turns a source into a frozen, checked config in which every default is filled in."""

from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from rlrun.config import yaml_text
from rlrun.config.conflicts import (
    NOT_WITH_DATA,
    against_negamax,
    config_conflicts,
    env_conflicts,
    refuse,
    task_conflicts,
)
from rlrun.config.convert import convert
from rlrun.config.schema import DEFAULT_STEPS, Config, EnvConfig, NetworkConfig, Schedule, TrainConfig, seconds
from rlrun.config.source import Source, laid_over
from rlrun.errors import ConfigError, UserError
from rlrun.spaces.task import TaskSpec
from rlrun.store import archive
from rlrun.store.run_folder import find_weights

EVALUATIONS_A_RUN = 20
LOG_ROWS_A_RUN = 100
QUANTILES = 32
LONG_EPISODE = 50  # steps
LONGEST_WAIT = 0.4  # for a first reward, as a share of the run
ATARI_DEFAULTS = {"network": {"frame_stack": 4, "hidden": [512]}, "shaping": [{"type": "clip"}]}
ID_DEFAULTS = {
    "network": {"hidden": (128, 64), "activation": "silu", "action_ids": True},
    "algorithm": {"target_sync_updates": 1, "target_tau": 0.02, "reward_scale": "auto", "weight_decay": 0.1},
}
OFFLINE_DEFAULTS = {
    "network": {"standardize": True},
    "algorithm": {"lr": {"start": 5e-3}, "cql": "auto"},
    "train": {"steps": 10_000},
}
LIVE_ID_DEFAULTS = {
    "network": {"standardize": "auto"},
    "algorithm": {"lr": {"start": 2e-3, "end": 1e-6}, "epsilon_repeat": 32, "loss": "mse"},
}
MIXED_DEFAULTS = {"data": {"validation": 0}, "algorithm": {"epsilon": {"start": 0.1}, "train_freq": 1}}
TRAINED_START_DEFAULTS = {"algorithm": {"lr": {"start": 5e-4}, "epsilon": {"start": 0.1}}}
# `make scores` measures these on the suite of docs/scores.md.
ENV_DEFAULTS: dict[str, Any] = {
    "network": {"standardize": "auto", "layer_norm": True, "dueling": True},
    "algorithm": {
        "gamma": 0.995,
        "lr": {"start": 1e-3, "end": 1e-6},
        "epsilon_repeat": 32,
        "reward_scale": "auto",
        "target_sync_updates": 50,
        "loss": "mse",
        "weight_decay": 0.1,
    },
}
GAME_DEFAULTS = {
    "network": {"hidden": [256, 256]},
    "algorithm": {"gamma": 0.99, "batch_size": 256, "train_freq": 16, "epsilon_repeat": 1},
    "eval": {"episodes": 100},
}
GAME_EPSILON = {"end": 0.2}
MEMORY_DEFAULTS = {"algorithm": {"batch_size": 16, "target_sync_updates": 1, "target_tau": 0.03}}
LIVE_MEMORY_DEFAULTS = {"network": {"last_action": "auto"}, "algorithm": {"train_freq": 64}}
ENV_MEMORY_DEFAULTS = {"network": {"hidden": [64]}, "algorithm": {"gamma": 0.99, "lr": {"start": 2e-3}}}
TD_LAMBDA, SEQUENCE_LENGTH, SEQUENCE_LENGTH_WITHOUT_MEMORY = 0.6, 64, 8
# A config that an earlier version wrote lacks the keys that came later. These values keep its behaviour.
BEFORE_THE_KEY: dict[str, Any] = {
    "env.mask_method": False,
    "network.categorical": False,
    "eval.extra_share": 0.0,
    "algorithm.epsilon_repeat": 1,
    "algorithm.epsilon_wait": 0,
    "algorithm.reward_scale": 1.0,
}


def resolve(source: Source) -> Config:
    with source.locating_errors():
        # A heading whose keys are all commented out reads as null.
        given = {key: value for key, value in source.values.items() if value is not None or key not in _HEADINGS}
        given = _with_earlier_behaviour(given) if _is_rlruns_own(given) else _with_implied_settings(given)
        config = convert(given, Config)
        config = convert(_filled_in(given, _filled_in(_memory_defaults_for(config), _defaults_for(config))), Config)
        config = _with_derived_defaults(_with_sequences(config, given), given)
        refuse(config_conflicts(config))
        if config.has_env:
            eval_env(config)
    return config


def with_network_of(config: Config, trained: NetworkConfig) -> Config:
    """Takes the settings that the config leaves open from the weights of `train.init_from`."""
    left_open = (name for name in ENV_DEFAULTS["network"] if getattr(config.network, name) is None)
    return replace(config, network=replace(config.network, **{name: getattr(trained, name) for name in left_open}))


def resolve_for_task(config: Config, task: TaskSpec) -> Config:
    """Checks and fills in what needs the environment. A large n speeds up control tasks and biases table-like ones."""
    if config.network.last_action == "auto":
        applies = not task.action.branched and task.observation.kind != "frames"
        config = replace(config, network=replace(config.network, last_action=applies))
    refuse(task_conflicts(config, task))
    is_table_like = task.takes_turns or all(part.sizes for part in task.observation.parts)
    n_step = config.algorithm.n_step or (1 if is_table_like else 3)
    network = config.network
    if not (network.action_ids or any(part.is_measure for part in task.observation.parts)):
        network = replace(network, standardize=False)
    return replace(config, network=network, algorithm=replace(config.algorithm, n_step=n_step))


def resolve_for_logs(config: Config, mean_length: float) -> Config:
    """Errors pile up along a long episode. In a short one, what holds them back would only favour the logged player."""
    algorithm, (n_step, cql) = config.algorithm, (3, 0.03) if mean_length > LONG_EPISODE else (1, 0.003)
    cql = cql if algorithm.cql == "auto" else algorithm.cql
    return replace(config, algorithm=replace(algorithm, n_step=algorithm.n_step or n_step, cql=cql))


def with_self_play_target(config: Config, suits_negamax: bool | None) -> Config:
    """Settles `auto` by what is known of the game: that negamax suits it, that it does not, or with None neither."""
    target = config.self_play.target
    if target == "negamax" and suits_negamax is False:
        problem = f"negamax needs two players, a zero sum and nothing hidden, unlike {config.env.name}; use own_turns"
        raise ConfigError("self_play.target", problem)
    if target != "auto" or not config.env.takes_turns:
        return config
    target = "negamax" if suits_negamax and not any(against_negamax(config)) else "own_turns"
    return replace(config, self_play=replace(config.self_play, target=target))


def eval_env(config: Config, lanes: int = 1) -> EnvConfig:
    """Gives the environment to evaluate in: `env` with `eval.env` laid over it. Several lanes go to workers too."""
    base = msgspec.to_builtins(replace(config.env, num_envs=1, stepping="each", workers=0, ray=None))
    top = config.eval.env or {}
    for key in ("num_envs", "stepping", "workers", "ray"):
        if top.get(key, base[key]) != base[key]:
            raise ConfigError(
                f"eval.env.{key}", "cannot apply: evaluation steps one copy of the environment, or eval.num_envs"
            )
    if top.keys() & {"id", "factory", "command"}:
        base.update(id=None, factory=None, command=None)
    env = convert(laid_over(base, top), EnvConfig, "eval.env")
    refuse(env_conflicts(env), "eval.")
    if lanes == 1:
        return env
    return replace(env, num_envs=lanes, workers=min(config.env.workers, lanes), ray=config.env.ray)


def to_yaml(config: Config) -> str:
    values = msgspec.to_builtins(config)
    for key in (
        *((*NOT_WITH_DATA, "data.share", "data.pretrain_updates") if config.is_offline else ()),
        *(() if config.env.takes_turns else ("self_play", "eval.opponent")),
    ):
        section, _, name = key.rpartition(".")
        del values.get(section, values)[name]
    return yaml_text.dump(values)


def is_as_written(path: Path) -> bool:
    """Says whether this config file is just as `to_yaml` writes one, so that writing it again loses nothing."""
    values = Source(path).values
    return {"seed", "network", "log"} <= values.keys() and path.read_bytes() == yaml_text.dump(values).encode()


_SHAPE_OF_ID_NETWORK = ("hidden", "activation", "head", "layer_norm", "standardize", "memory", "memory_size")
_HEADINGS = {"env", "shaping", "network", "algorithm", "replay", "self_play", "train", "eval", "checkpoint", "log"}


def _is_rlruns_own(given: dict[str, Any]) -> bool:
    """Only a config that rlrun wrote has all sections and such rarely used keys."""
    if not all(isinstance(given.get(name), dict) for name in ("network", "algorithm", "train", "eval", "log")):
        return False
    return (
        "munchausen_floor" in given["algorithm"] and "mixer_width" in given["network"] and "init_from" in given["train"]
    )


def _with_implied_settings(given: dict[str, Any]) -> Any:
    """Weights that value ids bring their network along, and the settings of a game say that a program is one."""
    config = convert(given, Config)
    if config.env.command and ("self_play" in given or "opponent" in given.get("eval", {})):
        given = _filled_in(given, {"env": {"api": "turn-based"}})
    if config.train.init_from:
        with suppress(UserError):  # Starting the run reports what is wrong with those weights.
            saved = archive.load(find_weights(config.train.init_from, last=False), "weights")
            if saved["task"].get("id_bits"):
                network = {name: value for name, value in saved["network"].items() if name in _SHAPE_OF_ID_NETWORK}
                return _filled_in(given, {"network": network | {"action_ids": True}})
    return given


def _with_earlier_behaviour(given: dict[str, Any]) -> dict[str, Any]:
    # Rewards from logged episodes were always scaled.
    unaffected = (*NOT_WITH_DATA, "algorithm.reward_scale") if given.get("data") and "env" not in given else ()
    for key, value in BEFORE_THE_KEY.items():
        section, name = key.split(".")
        if key not in unaffected and section not in unaffected:
            given = _filled_in(given, {section: {name: value}})
    return given


def _defaults_for(config: Config) -> dict[str, Any]:
    """A default gives way to any setting that it would conflict with."""
    if config.data or config.env.command or config.network.action_ids:
        return _id_defaults_for(config)
    if config.env.api == "atari":
        return ATARI_DEFAULTS
    network, algorithm = dict(ENV_DEFAULTS["network"]), dict(ENV_DEFAULTS["algorithm"])
    if config.train.init_from:
        network = dict.fromkeys(network)  # `with_network_of` fills these in.
    if not config.network.hidden:
        network |= {"layer_norm": False, "dueling": False}
        del algorithm["weight_decay"]  # A table's weights are its values.
    if config.network.head.type == "quantile":
        del algorithm["loss"]
    defaults = {"network": network, "algorithm": algorithm}
    if not config.env.takes_turns:
        return defaults
    algorithm |= {} if config.network.noisy else {"epsilon": GAME_EPSILON}
    return dict(_filled_in(GAME_DEFAULTS, defaults))


def _id_defaults_for(config: Config) -> dict[str, Any]:
    """The earlier entries of `layers` go before the later ones."""
    layers: list[tuple[object, Any]] = [
        (config.algorithm.imitation, {"algorithm": {"cql": 0}}),
        (config.network.head.type == "quantile", {"algorithm": {"loss": "huber"}}),
        (config.is_offline, OFFLINE_DEFAULTS),
        (config.starts_trained and config.train.init_from, TRAINED_START_DEFAULTS),
        (config.data and not config.is_offline, MIXED_DEFAULTS),
        (config.env.takes_turns, GAME_DEFAULTS | {"network": {}}),
        (config.env.takes_turns, {"algorithm": {"epsilon": GAME_EPSILON}}),
        (not config.is_offline, LIVE_ID_DEFAULTS),
        (True, ID_DEFAULTS),
    ]
    return dict(reduce(_filled_in, (defaults for applies, defaults in layers if applies)))


def _memory_defaults_for(config: Config) -> Any:
    if not config.network.carry_width:
        return {}
    if config.is_offline:
        return MEMORY_DEFAULTS
    if config.data or config.env.command or config.network.action_ids:
        return _filled_in(LIVE_MEMORY_DEFAULTS | {"network": {}}, MEMORY_DEFAULTS)
    live = _filled_in(LIVE_MEMORY_DEFAULTS, MEMORY_DEFAULTS)
    return live if config.env.api == "atari" else _filled_in(ENV_MEMORY_DEFAULTS, live)


def _filled_in(given: Any, defaults: Any) -> Any:
    if not (isinstance(given, dict) and isinstance(defaults, dict)):
        return given
    return defaults | {key: _filled_in(value, defaults.get(key)) for key, value in given.items()}


def _with_length(train: TrainConfig, setting: Any) -> Any:
    """A schedule without a length takes its share of a limit. Counts come before time, since they repeat."""
    if not isinstance(setting, Schedule) or setting.lengths:
        return setting
    share = setting.default_share
    if not train.steps and train.episodes:
        return replace(setting, episodes=max(1, round(train.episodes * share)))
    if not train.steps and train.time_limit is not None:
        return replace(setting, seconds=max(0.001, round(seconds(train.time_limit) * share, 3)))
    return replace(setting, steps=max(1, round((train.steps or DEFAULT_STEPS) * share)))


def _with_sequences(config: Config, given: dict[str, Any]) -> Config:
    """Afterwards, an agent learns from sequences exactly if it has a `sequence_length`."""
    algorithm, has_memory = config.algorithm, config.network.memory != "none"
    td_lambda, length = algorithm.td_lambda, algorithm.sequence_length
    suits_lambda = not (algorithm.n_step or config.data or config.network.head.type == "quantile")
    if has_memory and suits_lambda and "td_lambda" not in given.get("algorithm", {}):
        td_lambda = TD_LAMBDA
    if has_memory or td_lambda is not None:
        length = length or (SEQUENCE_LENGTH if has_memory else SEQUENCE_LENGTH_WITHOUT_MEMORY)
    n_step = algorithm.n_step or (None if td_lambda is None else 1)
    return replace(config, algorithm=replace(algorithm, td_lambda=td_lambda, sequence_length=length, n_step=n_step))


def _with_derived_defaults(config: Config, given: dict[str, Any]) -> Config:
    train, evaluation, log = config.train, config.eval, config.log
    if "steps" not in given.get("train", {}) and (train.episodes or train.time_limit is not None):
        train = replace(train, steps=None)
    horizon, with_length = train.steps or DEFAULT_STEPS, partial(_with_length, train)
    has_unknown_steps = not train.steps and (train.episodes or train.time_limit is not None)
    if "every" not in given.get("eval", {}):
        evaluation = replace(evaluation, every="auto" if has_unknown_steps else max(1000, horizon // EVALUATIONS_A_RUN))
    if "episodes" in given.get("eval", {}) and "extra_share" not in given["eval"] and not config.env.takes_turns:
        evaluation = replace(evaluation, extra_share=0.0)
    if "every" not in given.get("log", {}):
        interval = max(config.shortest_default_log_interval, horizon // LOG_ROWS_A_RUN)
        log = replace(log, every="auto" if has_unknown_steps else interval)

    algorithm, network, is_taught = config.algorithm, config.network, config.data or config.starts_trained
    if network.head.type == "quantile":
        network = replace(network, head=replace(network.head, quantiles=network.head.quantiles or QUANTILES))
    if network.users_torso and "standardize" not in given["network"] and not train.init_from:
        network = replace(network, standardize=False)  # The torso gets the values that its observation space promises.
    if config.is_offline:
        if not train.init_from:
            network = replace(network, standardize=bool(network.standardize))  # A log is whole from the start.
    elif network.noisy and "epsilon" not in given.get("algorithm", {}):
        algorithm = replace(algorithm, epsilon=0.0)
    else:
        algorithm = replace(algorithm, epsilon=with_length(algorithm.epsilon))
        if not ({"epsilon", "epsilon_wait"} & given.get("algorithm", {}).keys() or config.shaping or is_taught):
            algorithm = replace(algorithm, epsilon_wait=round((train.steps or 0) * LONGEST_WAIT))
    return replace(
        config,
        network=network,
        train=train,
        eval=evaluation,
        log=log,
        algorithm=replace(algorithm, lr=with_length(algorithm.lr)),
        replay=replace(config.replay, beta=with_length(config.replay.beta)),
    )
