"""Settings that are fine alone and cannot apply together. None of these needs the environment."""

from rlrun.config.offline import check_offline
from rlrun.config.schema import Clip, Config, EnvConfig, NetworkConfig, seconds
from rlrun.errors import ConfigError

ONE_AGENT = "needs a team of agents, and this environment has one; see env.api"


def check(config: Config) -> None:
    if config.data:
        check_offline(config)
    else:
        check_env(config.env, "env")
        _refuse(config.algorithm.cql > 0, "algorithm.cql", "applies to logged episodes alone; see `data`")
    _check_team(config)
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
    _refuse(env.workers > env.num_envs, f"{key}.workers", f"each needs a lane, and num_envs is {env.num_envs}")
    _refuse(
        env.workers > 0 and env.stepping != "each" and env.api != "atari",
        f"{key}.workers",
        f"`stepping: {env.stepping}` steps all lanes in one call; workers need `each`",
    )
    _refuse(not seconds(env.worker_timeout), f"{key}.worker_timeout", "must be above 0")
    _refuse(env.team_reward != "sum" and not env.is_team, f"{key}.team_reward", ONE_AGENT)
    _refuse(env.is_team and env.stepping != "each", f"{key}.stepping", f"a {env.api} environment needs `each`")
    _refuse(env.api == "mappo" and bool(env.id), f"{key}.id", "a mappo environment is named by a `factory`")
    for name in ("one_hot_actions", "timeout_mask"):
        _refuse(getattr(env, name) and env.api != "mappo", f"{key}.{name}", "applies to `api: mappo` alone")
    _refuse("render_mode" in env.kwargs, f"{key}.kwargs.render_mode", "leave it out; `rlrun eval --render` sets it")
    if env.api == "atari":
        for name in ("factory", "wrappers", "limit_is_truncation"):
            _refuse(bool(getattr(env, name)), f"{key}.{name}", "cannot apply to ale-py's own vector environment")
        _refuse(env.stepping == "table", f"{key}.stepping", "an Atari game has no transition table")
    if env.stepping == "native":
        _refuse(bool(env.factory), f"{key}.stepping", "`native` needs an `id` that is registered with a vector form")
        _refuse(bool(env.wrappers), f"{key}.wrappers", "cannot wrap a native vector form; use `stepping: each`")


def _check_team(config: Config) -> None:
    network = config.network
    _refuse(network.mixer != "none" and not config.env.is_team, "network.mixer", ONE_AGENT)
    _refuse(not network.share and not config.env.is_team, "network.share", ONE_AGENT)
    is_changed = network.mixer_width != NetworkConfig().mixer_width
    _refuse(is_changed and network.mixer != "qmix", "network.mixer_width", "needs `mixer: qmix`")
    if network.mixer != "none":
        _refuse(network.head.type == "quantile", "network.mixer", "mixes single values, and not quantiles")
        _refuse(config.algorithm.munchausen, "network.mixer", "has no policy of the team for Munchausen targets")


def _refuse(is_wrong: bool, key: str, problem: str) -> None:
    if is_wrong:
        raise ConfigError(key, problem)
