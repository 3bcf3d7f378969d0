"""Settings that are fine alone and cannot apply together. None of these needs the environment."""

from operator import attrgetter

from rlrun.config.schema import Clip, Config, EnvConfig
from rlrun.errors import ConfigError

_ONE_AGENT = "needs a team of agents, and this environment has one"

# These keys take their default alone.
_UNAVAILABLE = {
    "data": "learning from logged episodes",
    "network.last_action": "the last action as an input",
    "algorithm.cql": "the CQL penalty",
    "log.tensorboard": "TensorBoard logging",
}


def check(config: Config) -> None:
    for key, feature in _UNAVAILABLE.items():
        _refuse(attrgetter(key)(config) != attrgetter(key)(Config()), key, _not_in_this_version(feature))
    check_env(config.env, "env")
    _refuse(config.network.mixer != "none", "network.mixer", _ONE_AGENT)
    _refuse(not config.network.share, "network.share", _ONE_AGENT)
    _refuse(config.network.layer_norm and not config.network.hidden, "network.layer_norm", "needs a hidden layer")
    _refuse(
        config.backend == "fused" and config.device.startswith("cuda"),
        "backend",
        "the fused learner runs on the CPU; use `backend: auto` or `device: cpu`",
    )
    _refuse(
        config.network.standardize and config.algorithm.learning_starts < 100 and not config.train.init_from,
        "network.standardize",
        "is fitted to the steps before the first update; set algorithm.learning_starts to 100 or more",
    )
    is_quantile = config.network.head.type == "quantile"
    _refuse(bool(config.network.head.quantiles) and not is_quantile, "network.head.quantiles", "needs `type: quantile`")
    _refuse(is_quantile and config.algorithm.loss == "mse", "algorithm.loss", "a quantile head has its own Huber loss")
    for name in ("munchausen_alpha", "munchausen_tau", "munchausen_floor"):
        is_changed = getattr(config.algorithm, name) != getattr(Config().algorithm, name)
        _refuse(is_changed and not config.algorithm.munchausen, f"algorithm.{name}", "needs `munchausen: true`")
    train = config.train
    _refuse(
        (train.steps, train.episodes, train.time_limit, train.stop_at_return) == (None,) * 4,
        "train.steps",
        "the run needs a limit: steps, episodes, time_limit or stop_at_return",
    )
    _refuse(
        train.stop_at_return is not None and not (config.eval.every and config.eval.episodes),
        "train.stop_at_return",
        "is judged by evaluation, which is off; set eval.every and eval.episodes above 0",
    )
    for index, term in enumerate(config.shaping):
        _refuse(isinstance(term, Clip) and term.low > term.high, f"shaping[{index}].low", "must not exceed `high`")


def check_env(env: EnvConfig, key: str) -> None:
    _refuse(not env.name, key, "needs an `id` such as CartPole-v1, or a `factory`")
    _refuse(bool(env.id and env.factory), f"{key}.factory", "give either `id` or `factory`, not both")
    _refuse(env.api not in ("gymnasium", "atari"), f"{key}.api", _not_in_this_version(f"the {env.api} protocol"))
    _refuse(env.workers > 0, f"{key}.workers", _not_in_this_version("stepping in worker processes"))
    _refuse(env.team_reward != "sum", f"{key}.team_reward", _ONE_AGENT)
    _refuse("render_mode" in env.kwargs, f"{key}.kwargs.render_mode", "leave it out; `rlrun eval --render` sets it")
    if env.api == "atari":
        for name in ("factory", "wrappers", "limit_is_truncation"):
            _refuse(bool(getattr(env, name)), f"{key}.{name}", "cannot apply to ale-py's own vector environment")
        _refuse(env.stepping == "table", f"{key}.stepping", "an Atari game has no transition table")
    if env.stepping == "native":
        _refuse(bool(env.factory), f"{key}.stepping", "`native` needs an `id` that is registered with a vector form")
        _refuse(bool(env.wrappers), f"{key}.wrappers", "cannot wrap a native vector form; use `stepping: each`")


def _not_in_this_version(feature: str) -> str:
    return f"{feature} is not available in this version of rlrun"


def _refuse(is_wrong: bool, key: str, problem: str) -> None:
    if is_wrong:
        raise ConfigError(key, problem)
