"""The one table of defaults that depend on other settings or on the task. All other defaults stand in the schema.

A setting takes the user's value, else that of the first profile that applies and has one, else the schema's. A
condition sees the user's values with those of the profiles above it. It never asks whether a key was written, so
writing a default's value changes nothing. `make docs` puts this table into docs/config.md.
"""

from typing import Any

from rlrun.config.conflicts import (
    UNUSED_BY_PQN,
    against_hindsight,
    against_negamax,
    against_novelty,
    is_on,
)
from rlrun.config.facts import LONG_RUN, Facts, Profile, Taken, dimensions, has_length, suits_lambda
from rlrun.config.mixed_defaults import MIXED_PROFILES
from rlrun.config.schema import (
    ENVPOOL,
    USUAL_TRAIN_FREQ,
    AlgorithmConfig,
    Config,
    EpsilonSchedule,
    EvalConfig,
    ReplayConfig,
    SelfPlayConfig,
)
from rlrun.config.team_defaults import TEAM_PROFILES
from rlrun.spaces.images import sides_of
from rlrun.spaces.task import TaskSpec

LONG_EPISODE = 50  # steps
GAME_EPSILON = 0.2
TRAINED_EPSILON = 0.1
MANY_DIMENSIONS = 3
CONTROL_EPSILON = EpsilonSchedule(share=0.1)
_LONG_CONTROL = f"for {MANY_DIMENSIONS} or more continuous dimensions, unless `train.steps` is below {LONG_RUN:,}"
INHERITED = (
    *("hidden", "activation", "head", "dueling", "layer_norm", "noisy", "standardize", "frame_stack", "channels"),
    *("last_action", "memory", "memory_size", "share", "action_ids", "action_bins", "sets", "picks_from"),
    "agent_index",
)


def _inherited(name: str) -> Taken:
    return Taken("the weights' own", lambda facts: getattr(facts.inherited, name))


def _has_ids(config: Config, facts: Facts) -> bool:
    has_axes = facts.has_axes or config.network.action_bins != "auto"
    return bool(config.data or (config.env.is_live and not has_axes))


def _can_inherit(config: Config, facts: Facts) -> bool:
    needs_ids = _has_ids(config, facts) or config.network.action_ids
    return bool(facts.inherited and (facts.inherited.action_ids or not needs_ids))


def _names_a_player(config: Config, facts: Facts) -> bool:
    has_game_settings = config.self_play != SelfPlayConfig() or config.eval.opponent != EvalConfig().opponent
    is_known = facts.logged_players or (facts.task and facts.task.takes_turns)
    return bool((config.env.is_live or config.is_offline) and (has_game_settings or is_known))


def _can_step_natively(config: Config) -> bool:
    return not (config.env.workers or config.env.wrappers or config.eval.shared_env)


def _explores_otherwise(config: Config, facts: Facts) -> bool:
    usual = EpsilonSchedule(end=GAME_EPSILON) if config.env.takes_turns else EpsilonSchedule()
    usual = CONTROL_EPSILON if dimensions(facts) >= MANY_DIMENSIONS else usual
    return not config.is_offline and bool(config.shaping or config.algorithm.epsilon != usual)


def _suits_one_step(facts: Facts) -> bool:
    """A large n speeds up control tasks, and biases table-like ones."""
    if facts.logged_length:
        return facts.logged_length <= LONG_EPISODE or bool(facts.logged_players)
    return bool(facts.task and (facts.task.takes_turns or all(part.sizes for part in facts.task.observation.parts)))


def _has_screen(facts: Facts) -> bool:
    return bool(facts.task and facts.task.observation.has_screen)


def _has_other_screen(config: Config, facts: Facts) -> bool:
    return _has_screen(facts) and config.env.api != "atari"


def _needs_stack(config: Config, facts: Any) -> bool:
    """One frame shows no motion. An image with more channels than a colour image's is taken for a stack."""
    screens = [part for part in facts.task.observation.parts if part.is_screen]
    depths = [sides_of(part.shape, part.has_channels_first(config.network.channels))[2] for part in screens]
    return max(depths) <= 3 and not (config.network.carry_width or config.env.takes_turns)


def _is_long_control(facts: Facts) -> bool:
    return dimensions(facts) >= MANY_DIMENSIONS and (facts.steps or LONG_RUN) >= LONG_RUN


def _only_observes_sets(facts: Facts) -> bool:
    return bool(facts.task and facts.task.observation.sets and not (facts.task.values_rows or dimensions(facts)))


def _capacity_for_the_run(facts: Any) -> int:
    observation = facts.task.observation
    fitting = 500_000_000 // (facts.task.agents * observation.width * observation.dtype.itemsize)
    return int(max(ReplayConfig().capacity, min(facts.steps or fitting, fitting, 1_000_000)))


def _keeps_usual_updates(config: Config, facts: Facts) -> bool:
    """A short run's further updates would be slow for these, or their weight decay would bias a distribution."""
    has_images = facts.task and facts.task.observation.kind == "frames"
    return bool(has_images or config.env.is_team or config.network.users_torso or config.network.head.type != "scalar")


def _seeks_among_codes(config: Config, facts: Facts) -> bool:
    """Such a grid mostly shows only a part of the world. A greedy policy loops there where the values are close."""
    return bool(is_on(config.algorithm.novelty) and facts.task and facts.task.observation.has_codes)


def _may_seek_novelty(config: Config) -> bool:
    """`auto` leaves alone a run whose user has shaped or scaled the rewards, or which starts from trained weights."""
    algorithm = config.algorithm
    has_own_rewards = algorithm.reward_scale != "auto" or config.shaping or algorithm.hindsight
    is_left_out = config.train.init_from or config.env.is_live or config.env.api == "atari"
    return not (has_own_rewards or is_left_out or any(against_novelty(config)))


def _can_see_last_action(task: TaskSpec) -> bool:
    return not (task.action.branched or task.observation.picked) and task.observation.kind != "frames"


# `make scores` measures these, and the schema's defaults, on the tasks of docs/scores.md.
PROFILES = (
    # What one setting says about others.
    Profile("with `train.init_from`", _can_inherit, {f"network.{name}": _inherited(name) for name in INHERITED}),
    Profile("for a live game or logs that name a `Player`", _names_a_player, {"env.api": "turn-based"}),
    Profile("with `data`, or a live game without `Axes`", _has_ids, {"network.action_ids": True}),
    Profile(
        "with `env.arenas`",
        lambda config, _: config.env.arenas,
        {"env.num_envs": Taken("`env.arenas`", lambda facts: facts.arenas)},
    ),
    Profile(
        "with `env.arenas`, outside turn-based games and `eval.shared_env`",
        lambda config, _: config.env.arenas and not (config.env.takes_turns or config.eval.shared_env),
        {"eval.num_envs": Taken("half of them", lambda facts: max(facts.arenas // 2, 1))},
    ),
    Profile(
        "with `train.episodes` or `train.time_limit`",
        lambda config, _: config.train.episodes or config.train.time_limit is not None,
        {"train.steps": None},
    ),
    Profile(
        "with `hidden: []`",
        lambda config, _: not config.network.hidden,
        {"network.dueling": False, "network.layer_norm": False, "algorithm.weight_decay": 0},
    ),
    Profile("for your own torso", lambda config, _: config.network.users_torso, {"network.standardize": False}),
    Profile(
        "for a quantile head",
        lambda config, _: config.network.head.type == "quantile",
        {"network.head.quantiles": 32, "algorithm.loss": "huber"},
        replaces_auto=True,
    ),
    Profile(
        "for a categorical head",
        lambda config, _: config.network.head.type == "categorical",
        {"network.head.bins": 51, "algorithm.loss": "mse"},
        replaces_auto=True,
    ),
    Profile(
        "for a noisy network",
        lambda config, _: config.network.noisy and not config.is_offline,
        {"algorithm.epsilon": 0},
    ),
    Profile("for imitation", lambda config, _: config.algorithm.imitation, {"algorithm.cql": 0}),
    Profile(
        "in a run without an end",
        lambda config, _: not (config.train.steps or config.train.episodes or config.train.time_limit is not None),
        {"algorithm.lr.end": 1e-4},
    ),
    # Weights that have learned already.
    Profile(
        "with `train.init_from` and action ids",
        lambda config, _: config.train.init_from and config.network.action_ids,
        {"algorithm.lr.start": 5e-4},
    ),
    Profile(
        "when playing with `train.init_from` or `data`",
        lambda config, _: (config.train.init_from or config.data) and not config.is_offline,
        {"algorithm.epsilon.start": TRAINED_EPSILON},
    ),
    # A simulator that steps many copies at once.
    Profile(
        "for a `VectorEnv` or EnvPool, without workers, wrappers or `eval.shared_env`",
        lambda config, facts: facts.vector_lanes and _can_step_natively(config),
        {"env.stepping": "native"},
        needs_task=True,
    ),
    Profile("for EnvPool", lambda config, _: config.env.name.startswith(ENVPOOL), {"env.num_envs": 16}),
    Profile(
        "for a `VectorEnv` of a fixed size",
        lambda config, facts: (facts.vector_lanes or 0) > 1 and config.env.stepping == "native",
        {"env.num_envs": Taken("its own", lambda facts: facts.vector_lanes)},
        needs_task=True,
    ),
    # PQN has no use for some settings. They keep the schema's values, whatever the later profiles say.
    Profile(
        "",
        lambda config, _: config.replay.rollout_steps,
        {f"algorithm.{name}": getattr(AlgorithmConfig(), name) for name in UNUSED_BY_PQN},
    ),
    Profile(
        "for PQN with memory",
        lambda config, _: config.replay.rollout_steps and config.network.carry_width,
        {"algorithm.batch_size": 4},
    ),
    Profile(
        "for PQN",
        lambda config, _: config.replay.rollout_steps,
        {
            "env.num_envs": 16,
            "algorithm.gamma": 0.99,
            "algorithm.batch_size": 64,
            "algorithm.learning_starts": 0,
        },
    ),
    Profile(
        "for PQN, outside discrete observations and turn-based games",
        lambda config, facts: config.replay.rollout_steps and facts.task and not _suits_one_step(facts),
        {"algorithm.td_lambda": 0.9, "algorithm.epsilon_repeat": 4},
        replaces_auto=True,
        needs_task=True,
    ),
    Profile(
        "for PQN",
        lambda config, _: config.replay.rollout_steps,
        {"algorithm.epochs": 4, "algorithm.td_lambda": 0.8},
        replaces_auto=True,
    ),
    Profile(
        "for PQN with memory",
        lambda config, _: config.replay.rollout_steps and config.network.carry_width,
        {"algorithm.sequence_length": Taken("`replay.rollout_steps`", lambda facts: facts.rollout_steps)},
        replaces_auto=True,
    ),
    *MIXED_PROFILES,
    *TEAM_PROFILES,
    # Goals and rare rewards.
    Profile(
        "for `auto`, where [it applies](exploration.md#goals)",
        lambda config, facts: facts.has_goals and not any(against_hindsight(config)),
        {"algorithm.hindsight": 0.8},
        replaces_auto=True,
    ),
    Profile(
        "",
        lambda config, facts: facts.task or config.is_offline,
        {"algorithm.hindsight": 0},
        replaces_auto=True,
    ),
    Profile(
        "with `hindsight` and discrete actions",
        lambda config, facts: is_on(config.algorithm.hindsight) and facts.task and not dimensions(facts),
        {"network.hidden": [256], "algorithm.epsilon_repeat": 1},
        needs_task=True,
    ),
    Profile(
        "with `hindsight`",
        lambda config, _: is_on(config.algorithm.hindsight),
        {"algorithm.gamma": 0.97, "algorithm.epsilon_repeat": 4, "algorithm.epsilon_wait": 0},
        needs_task=True,
    ),
    Profile(
        "with `hindsight`",
        lambda config, _: is_on(config.algorithm.hindsight),
        {"algorithm.n_step": 1},
        replaces_auto=True,
    ),
    Profile(
        "",
        lambda config, facts: (
            config.is_offline or (facts.task and (facts.has_rare_rewards is False or not _may_seek_novelty(config)))
        ),
        {"algorithm.novelty": 0},
        replaces_auto=True,
    ),
    Profile(
        "for `auto`, where [rewards are rare](exploration.md#rare-rewards)",
        lambda _, facts: facts.has_rare_rewards,
        {"algorithm.novelty": 0.2},
        replaces_auto=True,
    ),
    Profile(
        f"with `novelty` and category codes, unless `train.steps` is below {LONG_RUN:,}",
        lambda config, facts: _seeks_among_codes(config, facts) and (facts.steps or LONG_RUN) >= LONG_RUN,
        {"network.last_action": "auto", "algorithm.train_freq": 8},
        needs_task=True,
    ),
    Profile(
        "with `novelty` and category codes",
        _seeks_among_codes,
        {"algorithm.gamma": 0.95, "algorithm.epsilon_repeat": 1, "algorithm.epsilon.end": 0.15},
        needs_task=True,
    ),
    Profile(
        "with `novelty`",
        lambda config, _: is_on(config.algorithm.novelty),
        {"algorithm.epsilon_repeat": 4, "algorithm.epsilon_wait": 0},
        needs_task=True,
    ),
    Profile(
        "with `novelty`, unless it has a length",
        lambda config, _: is_on(config.algorithm.novelty) and not has_length(config.algorithm.epsilon),
        {"algorithm.epsilon.share": 0.05},
        needs_task=True,
    ),
    # Memory and sequences.
    Profile(
        "with memory",
        lambda config, _: config.network.carry_width,
        {"algorithm.batch_size": 16, "algorithm.target_sync_updates": 1, "algorithm.target_tau": 0.03},
    ),
    Profile(
        "when playing with memory",
        lambda config, _: config.network.carry_width and not config.is_offline,
        {"algorithm.train_freq": 64},
    ),
    Profile(
        "with memory and no action ids",
        lambda config, _: config.network.carry_width and not config.network.action_ids,
        {"network.last_action": "auto"},
    ),
    Profile(
        "with memory, outside Atari and action ids",
        lambda config, _: config.network.carry_width and not config.network.action_ids and config.env.api != "atari",
        {"network.hidden": [64], "algorithm.gamma": 0.99, "algorithm.lr.start": 2e-3},
    ),
    Profile(
        "with memory and no `n_step`, `data` or quantile head",
        lambda config, _: config.network.carry_width and suits_lambda(config),
        {"algorithm.td_lambda": 0.6},
    ),
    Profile(
        "with memory",
        lambda config, _: config.network.carry_width,
        {"algorithm.sequence_length": 64},
        replaces_auto=True,
    ),
    Profile(
        "with `td_lambda`, outside PQN",
        lambda config, _: config.algorithm.td_lambda is not None and not config.replay.rollout_steps,
        {"algorithm.sequence_length": 8},
        replaces_auto=True,
    ),
    # Pixels.
    Profile(
        "for a screen of up to three channels, without memory or turns",
        lambda config, facts: _has_screen(facts) and _needs_stack(config, facts),
        {"network.frame_stack": 4},
        needs_task=True,
    ),
    Profile(
        "for Atari as a screen",
        lambda config, facts: config.env.api == "atari" and _has_screen(facts),
        {
            "network.hidden": [256],
            "network.dueling": True,
            "network.layer_norm": True,
            "algorithm.double": False,
            "algorithm.gamma": 0.97,
            "algorithm.lr.start": 1e-3,
            "algorithm.lr.end": 1e-4,
            "algorithm.weight_decay": 0.5,
            "algorithm.epsilon.end": 0.01,
            "algorithm.learning_starts": 5000,
            "algorithm.train_freq": 16,
            "algorithm.adam_eps": 1e-5,
            "train.overlap": True,
        },
        needs_task=True,
    ),
    Profile(
        "for a screen, outside Atari and turn-based games",
        lambda config, facts: _has_other_screen(config, facts) and not config.env.takes_turns,
        {
            "network.hidden": [128],
            "algorithm.gamma": 0.97,
            "algorithm.lr.start": 2e-3,
            "algorithm.epsilon_repeat": 4,
            "algorithm.batch_size": 32,
            "algorithm.learning_starts": 500,
            "algorithm.adam_eps": 1e-5,
        },
        needs_task=True,
    ),
    # Sets and continuous actions.
    Profile(
        "with `network.picks_from`",
        lambda _, facts: facts.task and facts.task.observation.picked,
        {"algorithm.batch_size": 64, "algorithm.epsilon_repeat": 1},
        needs_task=True,
    ),
    Profile(
        "for sets, without `network.picks_from`, continuous actions or turns",
        lambda config, facts: _only_observes_sets(facts) and not config.env.takes_turns,
        {
            "network.hidden": [64],
            "algorithm.gamma": 0.99,
            "algorithm.lr.start": 3e-3,
            "algorithm.epsilon_repeat": 4,
            "algorithm.target_sync_updates": 100,
        },
        needs_task=True,
    ),
    Profile(
        _LONG_CONTROL,
        lambda _, facts: _is_long_control(facts),
        {"network.hidden": [256, 256], "algorithm.lr.start": 5e-4},
        needs_task=True,
    ),
    Profile(
        f"for {MANY_DIMENSIONS} or more continuous dimensions",
        lambda _, facts: dimensions(facts) >= MANY_DIMENSIONS,
        {"algorithm.epsilon_repeat": 4},
        needs_task=True,
    ),
    Profile(
        f"for {MANY_DIMENSIONS} or more continuous dimensions, unless it has a length",
        lambda config, facts: dimensions(facts) >= MANY_DIMENSIONS and not has_length(config.algorithm.epsilon),
        {"algorithm.epsilon.share": CONTROL_EPSILON.share},
        needs_task=True,
    ),
    Profile(
        "for continuous actions",
        lambda _, facts: dimensions(facts),
        {"network.hidden": [128, 128], "algorithm.gamma": 0.99},
        needs_task=True,
    ),
    Profile(
        "for continuous actions, outside PQN",
        lambda config, facts: dimensions(facts) and not config.replay.rollout_steps,
        {"replay.capacity": Taken("`train.steps`, from 100,000 to 1,000,000 or 500 MB", _capacity_for_the_run)},
        needs_task=True,
    ),
    # The kinds of source.
    Profile(
        "offline",
        lambda config, _: config.is_offline,
        {
            "algorithm.lr.start": 5e-3,
            "algorithm.lr.end": 5e-5,
            "algorithm.loss": "huber",
            "algorithm.cql": "auto",
            "train.steps": 10_000,
        },
    ),
    Profile(
        "offline",
        lambda config, _: config.is_offline and not config.train.init_from,
        {"network.standardize": True},
        replaces_auto=True,
    ),
    Profile(
        "with both `env` and `data`",
        lambda config, _: config.data and not config.is_offline,
        {"data.validation": 0, "algorithm.train_freq": 1},
    ),
    Profile(
        "with action ids",
        lambda config, _: config.network.action_ids,
        {
            "network.hidden": [128, 64],
            "network.activation": "silu",
            "network.dueling": False,
            "network.layer_norm": False,
            "algorithm.gamma": 0.99,
            "algorithm.lr.start": 2e-3,
            "algorithm.target_sync_updates": 1,
            "algorithm.target_tau": 0.02,
        },
    ),
    Profile(
        "in a turn-based game",
        lambda config, _: config.env.takes_turns,
        {"network.hidden": [256, 256], "algorithm.gamma": 0.99, "eval.episodes": 100},
    ),
    Profile(
        "when playing in a turn-based game",
        lambda config, _: config.env.takes_turns and not config.is_offline,
        {
            "algorithm.epsilon.end": GAME_EPSILON,
            "algorithm.epsilon_repeat": 1,
            "algorithm.batch_size": 256,
            "algorithm.train_freq": 16,
        },
    ),
    Profile(
        "for Atari",
        lambda config, _: config.env.api == "atari",
        {
            "env.num_envs": 16,
            "shaping": [{"type": "clip"}],
            "network.hidden": [512],
            "network.dueling": False,
            "network.layer_norm": False,
            "network.standardize": False,
            "network.frame_stack": 4,
            "algorithm.gamma": 0.99,
            "algorithm.lr.start": 2e-3,
            "algorithm.lr.end": 5e-5,
            "algorithm.epsilon_repeat": 1,
            "algorithm.reward_scale": 1,
            "algorithm.target_sync_updates": 100,
            "algorithm.loss": "huber",
            "algorithm.weight_decay": 0,
            "eval.every": 50_000,
            "eval.episodes": 4,
            "eval.epsilon": 0.001,
        },
    ),
    Profile(
        "for images, teams, your own torso and heads other than the scalar one",
        lambda config, facts: (
            not (config.is_offline or config.replay.rollout_steps) and _keeps_usual_updates(config, facts)
        ),
        {"algorithm.train_freq": USUAL_TRAIN_FREQ},
        needs_task=True,
    ),
    # What a user who departs from a default has taken over.
    Profile(
        "with `shaping`, or another epsilon than the usual one from 1",
        _explores_otherwise,
        {"algorithm.epsilon_wait": 0},
    ),
    Profile(
        "where `eval.episodes` is not 10, outside turn-based games",
        lambda config, _: config.eval.episodes != EvalConfig().episodes and not config.env.takes_turns,
        {"eval.extra_share": 0},
    ),
    # What the logs and the environment settle. Long episodes get n-step returns and a stronger CQL penalty.
    Profile(
        f"for `auto` where logged episodes average over {LONG_EPISODE} steps",
        lambda config, facts: config.algorithm.cql == "auto" and (facts.logged_length or 0) > LONG_EPISODE,
        {"algorithm.cql": 0.03},
        replaces_auto=True,
    ),
    Profile(
        "for `auto` with shorter ones",
        lambda config, facts: config.algorithm.cql == "auto" and facts.logged_length,
        {"algorithm.cql": 0.003},
        replaces_auto=True,
    ),
    Profile(
        f"for discrete observations, screens outside Atari, games of turns, and logs of up to {LONG_EPISODE} steps",
        lambda config, facts: (
            config.algorithm.td_lambda is None and (_suits_one_step(facts) or _has_other_screen(config, facts))
        ),
        {"algorithm.n_step": 1},
        replaces_auto=True,
    ),
    Profile(
        "with `network.picks_from`",
        lambda config, facts: config.algorithm.td_lambda is None and facts.task and facts.task.observation.picked,
        {"algorithm.n_step": 1},
        replaces_auto=True,
    ),
    Profile(
        _LONG_CONTROL,
        lambda config, facts: config.algorithm.td_lambda is None and _is_long_control(facts),
        {"algorithm.n_step": 4},
        replaces_auto=True,
    ),
    Profile(
        "for such actions in shorter runs, and for other sets with discrete actions",
        lambda config, facts: (
            config.algorithm.td_lambda is None and (dimensions(facts) >= MANY_DIMENSIONS or _only_observes_sets(facts))
        ),
        {"algorithm.n_step": 2},
        replaces_auto=True,
    ),
    Profile(
        "for other tasks, unless there is `td_lambda`",
        lambda config, facts: config.algorithm.td_lambda is None and (facts.logged_length or facts.task),
        {"algorithm.n_step": 3},
        replaces_auto=True,
    ),
    Profile(
        "where the observation holds only choices, codes or images",
        lambda config, facts: facts.task and not (config.network.action_ids or facts.task.observation.has_measures),
        {"network.standardize": False},
        replaces_auto=True,
    ),
    # The docs leave these out, since the schema's texts say what `auto` becomes.
    Profile(
        "",
        lambda config, facts: facts.task and not config.network.action_ids,
        {
            "network.branching": Taken("", lambda facts: facts.task.action.branched),
            "network.categorical": Taken("", lambda facts: facts.categorical),
        },
        replaces_auto=True,
    ),
    Profile(
        "",
        lambda config, facts: facts.task and config.network.last_action == "auto",
        {"network.last_action": Taken("", lambda facts: _can_see_last_action(facts.task))},
        replaces_auto=True,
    ),
    Profile(
        "",
        lambda config, facts: facts.suits_negamax and not (config.mixes_moves or any(against_negamax(config))),
        {"self_play.target": "negamax"},
        replaces_auto=True,
    ),
    Profile(
        "",
        lambda config, facts: (facts.task or facts.logged_players) and config.env.takes_turns,
        {"self_play.target": "own_turns"},
        replaces_auto=True,
    ),
)
