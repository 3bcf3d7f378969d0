"""The one table of settings that are fine alone and cannot apply together.

It lives here rather than in the builder so that a faulty config is refused before torch is imported.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from rlrun.config.opponents import NO_SEARCH, OPPONENT_FORMS, SIDE_FORMS, can_play_a_side, kind_of
from rlrun.config.schema import (
    Clip,
    Config,
    DataConfig,
    EnvConfig,
    Function,
    NetworkConfig,
    Potential,
    Wrapper,
    seconds,
)
from rlrun.errors import ConfigError
from rlrun.records import is_grouped
from rlrun.spaces.task import TaskSpec
from rlrun.system.cluster import EXPECTED_ADDRESS, is_address

Conflict = tuple[object, str, str]
"""A row of the table: a value that is true where it applies, the key to blame, and the message."""

_PLAIN = Config(network=NetworkConfig(dueling=False))
_SAME_AS_AUTO = {
    "algorithm.learning_starts": [_PLAIN.learning_starts],
    "algorithm.train_freq": [_PLAIN.train_freq],
    "algorithm.gradient_steps": [_PLAIN.updates_a_round],
}
_ONE_AGENT = "needs a team of agents, and this environment has one; see env.api"
_NO_PLAY = "a run from logged episodes plays nothing, and train.steps counts its updates"
_ALL_KEPT = "all logged episodes stay in the host's memory, and none in a checkpoint; see data.max_episodes"
_SCORES_IDS = "the network values one state with each of its ids"
_AXES_NEED = "A game with Axes needs `network.action_ids: false` here"
_LOGGED_NAMES = {
    *("step", "lane", "length", "return", "shaped_return", "seconds", "updates", "episodes", "epsilon", "lr"),
    *("loss", "mean_q"),
}
_NOT_WITH_IDS = {
    **dict.fromkeys((f"network.{name}" for name in ("branching", "noisy", "channels")), _SCORES_IDS),
    **dict.fromkeys((f"network.{name}" for name in ("last_action", "mixer", "share")), _SCORES_IDS),
    **dict.fromkeys((f"network.{name}" for name in ("action_bins", "sets", "picks_from", "max_rows")), _SCORES_IDS),
    "network.categorical": "a state holds numbers; write its categories one-hot",
    "train.conv_dtype": "a state holds no image",
}
NOT_WITH_DATA = {
    "env": "to play as well, give env.id, env.factory, env.command or env.port; to evaluate alone, see eval.env",
    **dict.fromkeys((f"algorithm.{name}" for name in ("epsilon", "learning_starts", "train_freq")), _NO_PLAY),
    **dict.fromkeys((f"algorithm.{name}" for name in ("epsilon_repeat", "epsilon_wait", "gradient_steps")), _NO_PLAY),
    "algorithm.epsilon_together": _NO_PLAY,
    **dict.fromkeys(("train.episodes", "train.overlap", "self_play.past_opponents"), _NO_PLAY),
    **dict.fromkeys(("replay.capacity", "replay.device", "checkpoint.replay"), _ALL_KEPT),
    **_NOT_WITH_IDS,
}
_OWN_ROUNDS = "a round follows each rollout, and algorithm.epochs sets its updates"
UNUSED_BY_PQN = {
    **dict.fromkeys(("train_freq", "gradient_steps"), _OWN_ROUNDS),
    **dict.fromkeys(("target_sync_updates", "target_tau"), "PQN has no target network"),
}
NOT_WITH_PQN = {
    **{f"algorithm.{name}": why for name, why in UNUSED_BY_PQN.items()},
    **dict.fromkeys(("replay.capacity", "replay.prioritized"), "each step is learned from in one round, and dropped"),
    "algorithm.burn_in": "a sequence starts from the actor's own memory",
    "algorithm.munchausen": "its targets are λ-returns of the rewards alone",
}


def refuse(conflicts: Iterable[Conflict], prefix: str = "") -> None:
    for applies, key, problem in conflicts:
        if applies:
            raise ConfigError(prefix + key, problem)


def config_conflicts(config: Config) -> Iterator[Conflict]:
    network, algorithm, train = config.network, config.algorithm, config.train
    has_mixer = network.mixer != "none"
    has_quantiles = network.head.type == "quantile"
    is_changed = partial(_is_changed, config)
    if config.is_offline:
        plain = replace(config, env=replace(config.env, api="gymnasium")) if config.env.takes_turns else config
        for key, why in NOT_WITH_DATA.items():
            yield _is_changed(plain, key), key, f"cannot apply with `data`: {why}"
    else:
        yield from env_conflicts(config.env)
        problem = f"must be a multiple of env.arenas, {config.env.arenas}"
        yield config.env.num_envs % (config.env.arenas or 1), "env.num_envs", problem
    yield from _pqn_conflicts(config)
    yield from _id_conflicts(config)
    yield from _data_conflicts(config)
    for key, schedule in config.schedules.items():
        written = attrgetter(key)(config)
        lengths = [*written.lengths, *["share"] * (written.share != type(written)().share)]
        yield len(lengths) > 1, key, f"takes one length, and has {' and '.join(lengths)}"
        yield config.is_offline and schedule.episodes, f"{key}.episodes", f"cannot apply with `data`: {_NO_PLAY}"
    if config.eval.shared_env:
        yield config.is_offline, "eval.shared_env", "cannot apply with `data`: there is no training copy"
        yield config.eval.env, "eval.shared_env", "cannot apply with eval.env, which describes another environment"
        is_copied = config.env.stepping == "each" and config.env.api != "atari"
        yield not is_copied, "eval.shared_env", "needs a copy for each lane, as `stepping: each` has and Atari has not"
    yield has_mixer and not config.env.is_team, "network.mixer", _ONE_AGENT
    yield not network.share and not config.env.is_team, "network.share", _ONE_AGENT
    if not network.agent_index:
        yield config.env.takes_turns, "network.agent_index", "cannot be false in a turn-based game; it is for teams"
        yield not config.env.is_team, "network.agent_index", _ONE_AGENT
        yield not network.share, "network.agent_index", "cannot be false with `share: false`; it needs one network"
    yield is_changed("network.mixer_width") and network.mixer != "qmix", "network.mixer_width", "needs `mixer: qmix`"
    yield has_mixer and has_quantiles, "network.mixer", "mixes single values, and not quantiles"
    for key in ("network.channels", "train.conv_dtype"):
        yield network.users_torso and is_changed(key), key, "applies to rlrun's convolutions, and not to your torso"
    problem = "cannot apply: your torso gets the codes as they are, and can embed them"
    yield network.users_torso and network.categorical is True, "network.categorical", problem
    yield network.layer_norm and not network.hidden, "network.layer_norm", "needs a hidden layer"
    yield network.head.quantiles and not has_quantiles, "network.head.quantiles", "needs `type: quantile`"
    has_bins = network.head.type == "categorical"
    yield has_mixer and has_bins, "network.mixer", "mixes single values, and not histograms"
    yield network.head.bins and not has_bins, "network.head.bins", "needs `type: categorical`"
    yield has_bins and algorithm.loss == "huber", "algorithm.loss", "a categorical head learns by cross-entropy"
    yield has_quantiles and algorithm.loss == "mse", "algorithm.loss", "a quantile head has its own Huber loss"
    is_open = _leaves_mixing_open(config)
    for key in (f"algorithm.munchausen_{name}" for name in ("alpha", "tau", "floor")):
        yield is_changed(key) and not (algorithm.munchausen or is_open), key, "needs `munchausen: true`"
    is_scheduled = "algorithm.munchausen_alpha" in config.schedules
    yield is_scheduled and not is_open, "algorithm.munchausen_alpha", "is one number without self_play.mixed"
    problem = "the fused learner runs on the CPU; use `backend: auto` or `device: cpu`"
    yield config.backend == "fused" and config.device.startswith("cuda"), "backend", problem
    problem = "is fitted to the steps before the first update; set algorithm.learning_starts to 100 or more"
    warm_up = max(config.learning_starts, config.steps_a_round if config.replay.rollout_steps else 0)
    is_fitted_first = network.standardize is True and not (train.init_from or config.data)
    yield is_fitted_first and warm_up < 100, "network.standardize", problem
    problem = "the run needs a limit: steps, episodes, time_limit or stop_at_return"
    yield (train.steps, train.episodes, train.time_limit, train.stop_at_return) == (None,) * 4, "train.steps", problem
    if train.stop_at_return is not None:
        yield not config.can_be_judged, "train.stop_at_return", "needs a return: give eval.env or eval.scorer"
        problem = "is judged by evaluation, which is off; set eval.every and eval.episodes above 0"
        yield not (config.eval.every and config.eval.episodes), "train.stop_at_return", problem
    if config.eval.num_envs > 1:
        yield config.eval.shared_env, "eval.num_envs", "needs copies of its own, and eval.shared_env has none"
        yield not config.has_env, "eval.num_envs", "needs an environment to play in; see eval.env"
    yield from _metric_conflicts(config)
    yield from _sequence_conflicts(config)
    yield from _game_conflicts(config)
    yield from _side_conflicts(config)
    yield from _exploration_conflicts(config)
    for index, term in enumerate(config.shaping):
        yield isinstance(term, Clip) and term.low > term.high, f"shaping[{index}].low", "must not exceed `high`"


def _leaves_mixing_open(config: Config) -> bool:
    """`auto` stays open until the game has been inspected."""
    return bool(config.env.takes_turns and config.self_play.mixed)


def _pqn_conflicts(config: Config) -> Iterator[Conflict]:
    algorithm, network, key = config.algorithm, config.network, "replay.rollout_steps"
    if not config.replay.rollout_steps:
        yield algorithm.epochs, "algorithm.epochs", f"needs {key}"
        return
    yield config.data, key, "cannot apply with `data`: PQN learns from its own newest steps alone"
    problem = "cannot apply to a live game or with network.action_ids; leave it out for DQN"
    yield network.action_ids, key, problem + _for_axes(config)
    yield network.carry_width and config.env.takes_turns, key, "cannot apply to a turn-based game with memory"
    yield network.head.type == "quantile", "network.head.type", f"cannot apply with {key}: λ-returns mix no quantiles"
    yield algorithm.resolved_n_step != 1, "algorithm.n_step", f"cannot apply with {key}; see algorithm.td_lambda"
    yield from ((_is_changed(config, own), own, f"cannot apply with {key}: {why}") for own, why in NOT_WITH_PQN.items())
    length = config.replay.rollout_steps if network.carry_width else None
    problem = f"cannot apply with {key}, which is the length of a sequence"
    yield algorithm.sequence_length != length, "algorithm.sequence_length", problem


def _id_conflicts(config: Config) -> Iterator[Conflict]:
    env, network = config.env, config.network
    cause = "`data`" if config.data else env.name_key if env.is_live else "network.action_ids"
    if not network.action_ids:
        yield config.data, "network.action_ids", f"must be true with {cause}"
        return
    for key, why in _NOT_WITH_IDS.items():
        yield _is_changed(config, key), key, f"cannot apply with {cause}: {why}{_for_axes(config)}"
    for key, is_given in _image_settings(network).items():
        yield is_given, key, f"cannot apply with {cause}: a state holds no image"
    yield network.torso == "impala", "network.torso", f"cannot apply with {cause}: a state holds no image"
    yield not network.hidden, "network.hidden", "needs a layer in which a state and an id meet"
    problem = f"cannot apply with {cause}, which needs one agent's Discrete actions or a live game"
    yield env.api != "gymnasium" and not (env.is_live or config.is_offline), "env.api", problem


def _for_axes(config: Config) -> str:
    """A live game is taken to list ids until it has answered."""
    return f". {_AXES_NEED}" if config.env.is_live and not config.data else ""


def _data_conflicts(config: Config) -> Iterator[Conflict]:
    algorithm, data = config.algorithm, config.data
    is_changed = partial(_is_changed, config)
    if algorithm.imitation:
        yield not config.is_offline, "algorithm.imitation", "needs `data`, and no `env`"
        of_targets = ("algorithm.cql", "algorithm.td_lambda", "algorithm.munchausen", "shaping")
        for key in (*of_targets, "network.head", "network.dueling", "replay.prioritized"):
            yield is_changed(key), key, "cannot apply with algorithm.imitation, which learns no values"
    if data is None:
        yield algorithm.cql, "algorithm.cql", "applies to logged episodes alone; see `data`"
    elif config.is_offline:
        for name in ("share", "pretrain_updates"):
            yield getattr(data, name) != getattr(DataConfig(""), name), f"data.{name}", "needs an `env` to play in"
    else:
        both = "cannot apply with both `env` and `data`"
        yield data.validation, "data.validation", f"{both}: playing judges the run, so no episode is held out"
        for key in ("network.memory", "algorithm.td_lambda", "replay.prioritized"):
            remedy = "learn from the logs first, and go on with train.init_from"
            yield is_changed(key), key, f"{both}, whose batches are single transitions, drawn evenly; {remedy}"


def against_negamax(config: Config) -> Iterator[str]:
    """Names the settings that rule out negamax, since they give each player its own input or reward."""
    yield from (
        key for key in ("network.memory", "network.frame_stack", "network.last_action") if _is_changed(config, key)
    )
    yield from ["shaping"] * bool(config.shaping)


def against_mixing(config: Config) -> Iterator[str]:
    """Names what rules out mixed moves, which are learned from a player's own fresh games by Munchausen's target."""
    causes = {
        "negamax, which serves games that hide nothing": config.self_play.target == "negamax",
        "`data`, whose players did not follow the policy": config.data,
        "replay.rollout_steps": config.replay.rollout_steps,
        "network.head, since its values are logarithms of probabilities": config.network.head.type != "scalar",
        "network.noisy, since the probabilities explore": config.network.noisy,
    }
    return filter(causes.get, causes)


def is_on(setting: float | str) -> bool:
    """For `novelty` and `hindsight`, which count as off while they are still `auto`."""
    return setting not in (0, "auto")


def against_novelty(config: Config) -> Iterator[str]:
    """Names what the bonus cannot serve. It counts the visits of one agent's own play."""
    causes = {"a team": config.env.is_team, "a turn-based game": config.env.takes_turns, "`data`": config.data}
    return filter(causes.get, causes)


def against_hindsight(config: Config) -> Iterator[str]:
    """Names what keeps a single transition from getting another goal and the environment's reward for that."""
    yield from against_novelty(config)
    keys = ("shaping", "network.action_ids", "network.memory", "algorithm.td_lambda", "replay.rollout_steps")
    yield from filter(partial(_is_changed, config), keys)


def _exploration_conflicts(config: Config) -> Iterator[Conflict]:
    for name, against in (("novelty", against_novelty), ("hindsight", against_hindsight)):
        if is_on(getattr(config.algorithm, name)):
            yield from ((True, f"algorithm.{name}", f"cannot apply with {cause}") for cause in against(config))


def _game_conflicts(config: Config) -> Iterator[Conflict]:
    if not config.env.takes_turns:
        for key in ("self_play.target", "self_play.mixed", "self_play.past_opponents", "eval.opponent"):
            yield _is_changed(config, key), key, "applies to `api: turn-based` alone"
        return
    if config.mixes_moves:
        yield from ((True, "self_play.mixed", f"cannot apply with {cause}") for cause in against_mixing(config))
        problem = "must be true with self_play.mixed; for one best move, set that to false"
        yield not config.algorithm.munchausen, "algorithm.munchausen", problem
    yield not kind_of(config.eval.opponent), "eval.opponent", f"got {config.eval.opponent!r}; expected {OPPONENT_FORMS}"
    problem = "needs a game to play in; see eval.env"
    yield _is_changed(config, "eval.opponent") and not config.has_env, "eval.opponent", problem
    yield config.env.is_live and kind_of(config.eval.opponent) == "mcts", "eval.opponent", NO_SEARCH
    for key in against_negamax(config):
        yield config.self_play.target == "negamax", key, "cannot apply with negamax; set `self_play.target: own_turns`"
    yield (
        config.network.branching is True,
        "network.branching",
        "cannot apply to a game; number its moves as one Discrete",
    )
    problem = "cannot apply to a game, which is evaluated in a copy of its own"
    yield config.eval.shared_env and not config.env.shares_connection, "eval.shared_env", problem
    yield config.eval.num_envs > 1, "eval.num_envs", "cannot apply to a game, whose opponents play one game at a time"
    yield config.env.limit_is_truncation, "env.limit_is_truncation", "cannot apply to a game; truncate it in the game"


def _side_conflicts(config: Config) -> Iterator[Conflict]:
    env, learning = config.env, config.env.learning_sides
    yield config.log.agent_returns and not env.is_team, "log.agent_returns", _ONE_AGENT
    problem = "names every side, so none is left to learn or to be judged; `rlrun match` plays two fixed players"
    yield env.sides and not learning, "env.played_by", problem
    problem = "cannot judge several sides, since one's gain is another's loss; use return, success or eval.scorer"
    yield len(learning) > 1 and config.eval.metric not in ("return", "success"), "eval.metric", problem
    opponents = (config.eval.env or {}).get("played_by")
    if len(learning) == 1 and isinstance(opponents, dict):
        problem = "is the one side that learns, so it plays in every evaluation"
        yield opponents.get(learning[0]), f"eval.env.played_by.{learning[0]}", problem


def _env_side_conflicts(env: EnvConfig) -> Iterator[Conflict]:
    yield env.sides and not env.is_team, "env.sides", "needs a team of agents that act at once; see env.api"
    yield len(env.sides) == 1, "env.sides", "needs two sides or more; for one team, leave it out"
    for side, patterns in env.sides.items():
        problem = f"the name {side!r} cannot stand in a key; a side's name has no dot or bracket, and is no number"
        yield not side or side.isdecimal() or set(side) & set(".[]"), "env.sides", problem
        yield patterns == (), f"env.sides.{side}", "needs an agent: a name, a pattern such as agent_*, or an index"
    for side, name in env.played_by.items():
        known = f"the sides are {', '.join(env.sides)}" if env.sides else "name the sides in env.sides"
        yield side not in env.sides, f"env.played_by.{side}", f"there is no such side; {known}"
        problem = f"got {name!r}; expected {SIDE_FORMS}"
        yield name is not None and not can_play_a_side(name), f"env.played_by.{side}", problem


def _sequence_conflicts(config: Config) -> Iterator[Conflict]:
    algorithm = config.algorithm
    has_memory = config.network.memory != "none"
    for key in ("network.memory_size", "algorithm.burn_in"):
        yield _is_changed(config, key) and not has_memory, key, "needs `network.memory: gru`"
    if algorithm.td_lambda is None:
        problem = "needs `network.memory: gru` or algorithm.td_lambda"
        yield algorithm.sequence_length and not has_memory, "algorithm.sequence_length", problem
        return
    yield algorithm.resolved_n_step != 1, "algorithm.td_lambda", "takes the place of algorithm.n_step; set that to null"
    problem = "mixes returns, and a mean of quantiles is no quantile of that mixture; use algorithm.n_step"
    yield config.network.head.type == "quantile", "algorithm.td_lambda", problem


def _metric_conflicts(config: Config) -> Iterator[Conflict]:
    keys = config.log.info
    metric = config.eval.metric
    for index, key in enumerate(keys):
        problem = f"the logs use the name {key} already; copy the value to another key with one of env.wrappers"
        is_taken = key in _LOGGED_NAMES or key.startswith("eval_") or is_grouped(key)
        yield is_taken, f"log.info[{index}]", problem
        yield key in keys[:index], f"log.info[{index}]", f"{key} is listed twice"
    yield keys and not config.has_env, "log.info", "needs an environment to play in; see eval.env"
    yield keys and config.env.stepping == "table", "log.info", "`stepping: table` has no info; use `each`"
    yield keys and config.env.api == "atari", "log.info", "ale-py's vector environment keeps no info of a game's end"
    if metric != "return":
        problem = f"got {metric!r}; expected return, success, or a key that log.info lists"
        yield metric not in ("success", *keys), "eval.metric", problem
        yield config.eval.scorer, "eval.metric", "cannot apply with eval.scorer, which chooses the best weights too"
        yield not config.has_env, "eval.metric", "needs an environment to play in; see eval.env"


def env_conflicts(env: EnvConfig) -> Iterator[Conflict]:
    """These rows apply to `env` and to `eval.env` alike."""
    yield not env.name, "env", "needs an `id` such as CartPole-v1, a `factory`, a `command` or a `port`"
    yield env.id and env.factory, "env.factory", "give either `id` or `factory`, not both"
    yield env.arenas and not env.is_live, "env.arenas", "applies to a live game alone; see env.num_envs"
    if env.is_live:
        yield env.id or env.factory, env.name_key, "takes the place of `id` and `factory`; give only one of them"
        yield env.is_team or env.api == "atari", "env.api", "a live game has one player, or players who take turns"
        for name in ("kwargs", "wrappers", "limit_is_truncation", "mask_layout"):
            problem = f"applies to an environment in Python, and not to {env.name_key}"
            yield getattr(env, name) != getattr(EnvConfig(), name), f"env.{name}", problem
        for name in ("stepping", "workers", "ray"):
            problem = f"cannot apply with {env.name_key}, whose games are processes on this machine; see env.num_envs"
            yield getattr(env, name) != getattr(EnvConfig(), name), f"env.{name}", problem
    yield env.workers > env.num_envs, "env.workers", f"each needs a lane, and num_envs is {env.num_envs}"
    problem = f"`stepping: {env.stepping}` steps all lanes in one call; workers need `each`"
    yield env.workers and env.stepping != "each" and env.api != "atari", "env.workers", problem
    yield not seconds(env.worker_timeout), "env.worker_timeout", "must be above 0"
    if env.ray is not None:
        yield not is_address(env.ray), "env.ray", f"{EXPECTED_ADDRESS}, got {env.ray!r}"
        problem = "says where the workers run, and there are none; set env.workers, or env.ray=null"
        yield not env.workers, "env.ray", problem
        wrappers = (entry.type if isinstance(entry, Wrapper) else entry for entry in env.wrappers)
        for name in (env.name, *wrappers):
            problem = f"the nodes cannot import {name}; move it from the script to a module in the working directory"
            yield name.startswith("__main__"), "env.ray", problem
    yield env.team_reward != "sum" and not env.is_team, "env.team_reward", _ONE_AGENT
    yield from _env_side_conflicts(env)
    needs_copies = env.is_team or env.takes_turns
    yield needs_copies and env.stepping != "each", "env.stepping", f"a {env.api} environment needs `each`"
    yield (
        env.takes_turns and env.name.startswith("open_spiel:") and env.wrappers,
        "env.wrappers",
        "cannot wrap OpenSpiel's games",
    )
    yield env.api == "mappo" and env.id, "env.id", "a mappo environment is named by a `factory`"
    for name in ("one_hot_actions", "timeout_mask"):
        yield getattr(env, name) and env.api != "mappo", f"env.{name}", "applies to `api: mappo` alone"
    yield not env.life_loss_is_terminal and env.api != "atari", "env.life_loss_is_terminal", "needs `api: atari`"
    yield "render_mode" in env.kwargs, "env.kwargs.render_mode", "leave it out; `rlrun eval --render` sets it"
    yield env.mask_layout != "auto" and env.api in ("atari", "mappo"), "env.mask_layout", "needs MultiDiscrete actions"
    if env.api == "atari":
        for name in ("factory", "wrappers", "limit_is_truncation"):
            yield getattr(env, name), f"env.{name}", "cannot apply to ale-py's own vector environment"
        yield env.stepping == "table", "env.stepping", "an Atari game has no transition table"
    if env.stepping == "native":
        yield env.wrappers, "env.wrappers", "cannot wrap a native vector form; use `stepping: each`"


def task_conflicts(config: Config, task: TaskSpec, suits_negamax: bool | None) -> Iterator[Conflict]:
    """These rows need the environment's spaces."""
    problem = f"must be turn-based, since {config.env.name} names a Player"
    yield task.takes_turns and not config.env.takes_turns, "env.api", problem
    problem = f"negamax needs two players, a zero sum and nothing hidden, unlike {config.env.name}; use own_turns"
    yield config.self_play.target == "negamax" and suits_negamax is False, "self_play.target", problem
    network = config.network
    if config.env.is_live and task.action.bins:
        yield config.data, "data", f"cannot apply: {config.env.name} has Axes, and logs are learned as lists of ids"
        yield network.action_ids, "network.action_ids", f"cannot apply to {config.env.name}. {_AXES_NEED}"
    elif config.env.is_live:
        problem = f"cannot apply: {config.env.name} lists Actions, and has no Axes"
        yield network.action_bins != "auto", "network.action_bins", problem
        yield not network.action_ids, "network.action_ids", f"must be true, since {config.env.name} lists Actions"
    has_measures = task.observation.has_measures
    problem = "cannot apply: the observation holds only choices, codes or frames"
    yield network.standardize is True and not (has_measures or network.action_ids), "network.standardize", problem
    for key in () if network.users_torso else ("network.channels", "network.torso", "train.conv_dtype"):
        yield (
            _is_changed(config, key) and task.observation.kind != "frames",
            key,
            "cannot apply: the observation holds no image",
        )
    for key, is_given in _image_settings(network).items():
        yield is_given and task.observation.kind != "frames", key, "cannot apply: the observation holds no image"
    yield from _set_conflicts(network, task)
    problem = "cannot apply: it needs a Box among the actions"
    yield network.action_bins != "auto" and not task.action.bins, "network.action_bins", problem
    branches = "continuous actions" if task.action.bins else "network.branching"
    problem = f"cannot apply with {branches}; put the last action into the observation"
    yield task.action.branched and network.last_action, "network.last_action", problem
    problem = f"`categorical` cannot apply with {branches}, whose heads average single values or quantiles"
    yield task.action.branched and network.head.type == "categorical", "network.head.type", problem
    problem = "network.branching needs a mask for each dimension"
    yield task.action.branched and config.env.mask_layout == "combinations", "env.mask_layout", problem
    problem = "cannot be false: the agents differ in their spaces; give each kind of agent a side of env.sides"
    yield not (network.agent_index or task.is_homogeneous), "network.agent_index", problem
    if task.takes_turns and not task.is_homogeneous:
        for index, term in enumerate(config.shaping):
            yield isinstance(term, Function | Potential), f"shaping[{index}]", "needs the same spaces for all players"
    is_alone = task.agents == 1 and not task.side  # A side of one agent just goes without the mixer.
    yield is_alone and not network.share, "network.share", _ONE_AGENT
    yield is_alone and network.mixer != "none", "network.mixer", _ONE_AGENT


def _set_conflicts(network: NetworkConfig, task: TaskSpec) -> Iterator[Conflict]:
    problem = "cannot apply: it needs a Sequence in the observation that the actions do not pick from"
    yield network.max_rows != "auto" and not task.observation.sequences, "network.max_rows", problem
    if not task.observation.sets:
        return
    yield network.action_ids, "network.action_ids", "cannot apply to sets; see network.picks_from"
    yield network.frame_stack > 1, "network.frame_stack", "cannot apply to sets; use `network.memory: gru`"
    yield network.users_torso, "network.torso", "cannot apply to sets; your torso can take a padded Box in their place"
    yield not network.hidden, "network.hidden", "needs a layer, since a set's rows pass through one"
    for key in ("noisy", "last_action") if task.observation.picked else ():
        yield getattr(network, key), f"network.{key}", "cannot apply with network.picks_from, whose actions are rows"


def _image_settings(network: NetworkConfig) -> dict[str, bool]:
    """Says which of them ask for a change of the images."""
    return {
        "network.image_size": network.image_size not in ("auto", None),
        "network.grayscale": network.grayscale is True,
    }


def _is_changed(config: Config, key: str) -> bool:
    """Whether a setting departs from the value under which it does nothing, or else from its default."""
    return attrgetter(key)(config) not in (attrgetter(key)(_PLAIN), *_SAME_AS_AUTO.get(key, ()))
