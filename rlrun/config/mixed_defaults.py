"""The rows of the table of defaults that decide on mixed moves, and that learn them."""

from rlrun.config.conflicts import against_mixing
from rlrun.config.facts import LONG_RUN, Facts, Profile, Taken, has_length, suits_lambda
from rlrun.config.schema import Config

EXPLORING_STEPS = 280_000
FINE_RUN = 1_000_000  # steps
FEW_INPUTS = 64


def _may_mix(config: Config, facts: Facts) -> bool:
    is_open = config.self_play.mixed == "auto" and not (facts.hides_nothing or any(against_mixing(config)))
    return bool(config.env.takes_turns and (config.mixes_moves or (is_open and facts.task)))


def _is_small_game(config: Config, facts: Facts) -> bool:
    is_plain = config.mixes_moves and not (config.network.carry_width or config.network.action_ids)
    is_long = (facts.steps or LONG_RUN) >= FINE_RUN
    return bool(is_plain and is_long and facts.task and facts.task.observation.inputs <= FEW_INPUTS)


def _moves_a_round(facts: Facts) -> int:
    """Mixed moves settle in some thousands of updates. A longer run spends its moves on making those less noisy."""
    return min(1 << (max((facts.steps or LONG_RUN) // 4800, 16).bit_length() - 1), 2048)


def _capacity(facts: Facts) -> int:
    """Older games were played against another opponent, and learning from them makes the policy cycle."""
    seats = len(facts.task.members) if facts.task else 2
    return max(4096, 80 * max(seats, 2) * facts.lanes)


def _exploring_share(facts: Facts) -> float:
    """Random moves show a bot the lines that good play avoids, but they bias what it believes of hidden cards."""
    return float(f"{min(0.7, EXPLORING_STEPS / (facts.steps or LONG_RUN)):.2g}")


MIXED_PROFILES = (
    Profile("with mixed moves", _may_mix, {"algorithm.munchausen": True}, needs_task=True),
    Profile(
        "",
        lambda config, facts: _may_mix(config, facts) and config.algorithm.munchausen,
        {"self_play.mixed": True},
        replaces_auto=True,
    ),
    Profile(
        "",
        lambda config, facts: config.env.takes_turns and (facts.task or config.is_offline),
        {"self_play.mixed": False},
        replaces_auto=True,
    ),
    Profile(
        "with mixed moves and memory",
        lambda config, _: config.mixes_moves and config.network.carry_width,
        {
            "algorithm.batch_size": Taken(
                "half of `train_freq`, at least 32", lambda facts: max(_moves_a_round(facts) // 2, 32)
            )
        },
        needs_task=True,
    ),
    Profile(
        "with mixed moves and memory, and no `n_step`",
        lambda config, _: config.mixes_moves and config.network.carry_width and suits_lambda(config),
        {"algorithm.td_lambda": 0.95},
        needs_task=True,
    ),
    Profile(
        "with mixed moves, unless there is `td_lambda`",
        lambda config, _: config.mixes_moves and config.algorithm.td_lambda is None,
        {"algorithm.n_step": 4},
        replaces_auto=True,
    ),
    Profile(
        "with mixed moves, unless it has a length",
        lambda config, _: config.mixes_moves and not has_length(config.algorithm.epsilon),
        {"algorithm.epsilon.share": Taken(f"that of {EXPLORING_STEPS:,} steps, at most 0.7", _exploring_share)},
        needs_task=True,
    ),
    Profile(
        "with mixed moves and an `env.id`",
        lambda config, _: config.mixes_moves and config.env.id,
        {"env.num_envs": 16},
        needs_task=True,
    ),
    # Those games always end. In others, a bot needs the discount as a reason to finish.
    Profile(
        "with mixed moves in OpenSpiel",
        lambda config, _: config.mixes_moves and config.env.name.startswith("open_spiel:"),
        {"algorithm.gamma": 1},
        needs_task=True,
    ),
    # A smaller tau drops bad moves sooner, and mixes the others less finely.
    Profile(
        f"with mixed moves, if `train.steps` is below {FINE_RUN:,}",
        lambda config, facts: config.mixes_moves and (facts.steps or LONG_RUN) < FINE_RUN,
        {
            "algorithm.lr.start": 3e-3,
            "algorithm.munchausen_tau": 0.5,
            "algorithm.munchausen_alpha.start": 0.85,
            "algorithm.munchausen_alpha.end": 0.96,
            "algorithm.munchausen_floor": -3.5,
            "algorithm.target_tau": 0.012,
        },
        needs_task=True,
    ),
    # One wide layer is closer to a table, and keeps what it has learned of rare positions.
    Profile(
        f"with mixed moves in longer runs, for up to {FEW_INPUTS} inputs and no memory or ids",
        _is_small_game,
        {"network.hidden": [256], "algorithm.lr.start": 1e-2},
        needs_task=True,
    ),
    Profile(
        "with mixed moves",
        lambda config, _: config.mixes_moves,
        {
            "network.hidden": [128, 128],
            "network.activation": "tanh",
            "network.layer_norm": False,
            "algorithm.gamma": 0.99,
            "algorithm.lr.start": 5e-3,
            "algorithm.epsilon.start": 0.3,
            "algorithm.epsilon.end": 0,
            "algorithm.epsilon_wait": 0,
            "algorithm.munchausen_tau": 1.5,
            "algorithm.munchausen_alpha.start": 0.95,
            "algorithm.munchausen_alpha.end": 0.984,
            "algorithm.munchausen_floor": -9,
            "algorithm.train_freq": Taken("a power of 2 below `train.steps` / 4,800, from 16 to 2,048", _moves_a_round),
            "algorithm.batch_size": Taken(
                "twice `train_freq`, at least 512", lambda facts: max(2 * _moves_a_round(facts), 512)
            ),
            "algorithm.target_sync_updates": 1,
            "algorithm.target_tau": 0.05,
            "algorithm.weight_decay": 0.01,
            "replay.capacity": Taken("4,096, or 80 for each seat and lane", _capacity),
            "self_play.past_opponents": 0,
        },
        needs_task=True,
    ),
)
