"""The rows of the table of defaults for teams."""

from rlrun.config.facts import LONG_RUN, Facts, Profile, Taken, dimensions, has_length, suits_lambda
from rlrun.config.schema import Config

SMALL_TEAM = 4
MOST_SEQUENCES = 16  # in a batch


def _is_plain_team(config: Config, facts: Facts) -> bool:
    """Images, continuous actions and PQN keep their own defaults. Until the game is known, it is taken to have none."""
    has_images = facts.task and facts.task.observation.kind == "frames"
    return config.env.is_team and not (has_images or dimensions(facts) or config.replay.rollout_steps)


def _has_own_batches(config: Config, facts: Facts) -> bool:
    """Whether the config is written for batches of single transitions. With memory, they would be of sequences."""
    is_large = (facts.given_batch_size or 0) > MOST_SEQUENCES and not config.network.carry_width
    return bool(config.algorithm.n_step or is_large)


def _can_remember(config: Config, facts: Facts) -> bool:
    network = config.network
    has_own_network = network.frame_stack > 1 or network.users_torso or network.head.type != "scalar"
    return bool(network.hidden) and not (_has_own_batches(config, facts) or has_own_network)


def _suits_a_mixer(config: Config, facts: Facts) -> bool:
    """Until the game is known it may, so that its global state is looked for."""
    is_one_team = not facts.task or (facts.task.agents > 1 and facts.team and facts.team.shares_reward)
    return bool(config.env.is_team and config.network.head.type == "scalar" and is_one_team)


def _has_wide_state(facts: Facts) -> bool:
    """Without a global state, QMIX reads all agents' observations."""
    task = facts.task
    return bool(task and not task.state_width and (task.agents > SMALL_TEAM or task.observation.kind == "frames"))


def _gamma(facts: Facts) -> float:
    """A short horizon keeps the other agents' noise out of the values, where episodes are short anyway."""
    length = facts.team.length if facts.team else None
    return round(min(max(1 - 3.5 / length, 0.9), 0.99), 2) if length else 0.99


def _steps_a_round(facts: Facts) -> int:
    steps = facts.steps or LONG_RUN
    return 32 if steps >= 1_000_000 else 16 if steps >= LONG_RUN else 8


TEAM_PROFILES = (
    Profile(
        "for a team with an `env.id`", lambda config, _: config.env.is_team and config.env.id, {"env.num_envs": 16}
    ),
    Profile(
        "where several sides learn",
        lambda config, _: len(config.env.learning_sides) > 1,
        {"algorithm.epsilon_together": 0.3},
    ),
    Profile(
        f"for a team that is paid alike and has no global state, with images or over {SMALL_TEAM} agents",
        lambda config, facts: _suits_a_mixer(config, facts) and _has_wide_state(facts),
        {"network.mixer": "vdn"},
        needs_task=True,
    ),
    Profile(
        "for another team that is [paid alike](teams.md#defaults)",
        _suits_a_mixer,
        {"network.mixer": "qmix"},
        needs_task=True,
    ),
    Profile(
        "for a team, [with some exceptions](teams.md#defaults)",
        lambda config, facts: _is_plain_team(config, facts) and _can_remember(config, facts),
        {"network.memory": "gru"},
        needs_task=True,
    ),
    Profile(
        "for a team with memory",
        lambda config, facts: _is_plain_team(config, facts) and config.network.carry_width,
        {"network.hidden": [128], "algorithm.batch_size": 8, "algorithm.sequence_length": 16},
        needs_task=True,
    ),
    Profile(
        f"for a team without `n_step`, a quantile head or a `batch_size` above {MOST_SEQUENCES}",
        lambda config, facts: (
            _is_plain_team(config, facts) and suits_lambda(config) and not _has_own_batches(config, facts)
        ),
        {"algorithm.td_lambda": 0.3, "algorithm.munchausen": True},
        needs_task=True,
    ),
    Profile(
        "for a team, unless it has a length",
        lambda config, facts: _is_plain_team(config, facts) and not has_length(config.algorithm.epsilon),
        {"algorithm.epsilon.share": 0.1},
        needs_task=True,
    ),
    Profile(
        "for a team",
        _is_plain_team,
        {
            "network.hidden": [128, 128],
            "algorithm.gamma": Taken("[by its episodes' length](teams.md#defaults)", _gamma),
            "algorithm.epsilon.end": 0.15,
            "algorithm.epsilon_repeat": 1,
            "algorithm.train_freq": Taken(f"8; 16 from {LONG_RUN:,} steps, and 32 from 1,000,000", _steps_a_round),
        },
        needs_task=True,
    ),
    Profile(
        "for a team with `munchausen`",
        lambda config, facts: _is_plain_team(config, facts) and config.algorithm.munchausen,
        {"algorithm.munchausen_tau": 0.01},
        needs_task=True,
    ),
)
