"""What keeps the comparison of the two learners whole."""

from itertools import combinations, product

from rlrun.config.schema import setting_keys
from tests.learners.comparison import in_pairs

# The kernels implement every value of these settings.
IMPLEMENTED = {
    "": "data",
    "network": "hidden head dueling layer_norm noisy initial_q standardize frame_stack channels last_action mixer "
    "mixer_width share categorical branching activation memory memory_size action_ids image_size grayscale "
    "action_bins sets picks_from max_rows agent_index",
    "algorithm": "double gamma n_step lr batch_size target_sync_updates target_tau loss grad_clip "
    "adam_eps weight_decay munchausen munchausen_alpha munchausen_tau munchausen_floor cql "
    "td_lambda sequence_length burn_in imitation epochs novelty hindsight",
    "replay": "prioritized alpha beta rollout_steps",
}
# These settings do not change what an update computes.
UNRELATED = {
    "": "seed device backend threads shaping",
    "env": "id factory command api kwargs wrappers max_episode_steps limit_is_truncation num_envs stepping workers ray "
    "mask_method mask_layout worker_timeout team_reward one_hot_actions timeout_mask life_loss_is_terminal "
    "port arenas sides played_by",
    "algorithm": "epsilon epsilon_repeat epsilon_wait epsilon_together reward_scale learning_starts train_freq "
    "gradient_steps",
    "replay": "capacity device",
    "self_play": "target mixed past_opponents",
    "train": "steps episodes time_limit stop_at_return init_from callbacks overlap conv_dtype",
    "eval": "every episodes extra_share metric num_envs epsilon max_episode_steps env shared_env scorer opponent",
    "checkpoint": "every replay",
    "log": "every info agent_returns tensorboard",
}
# `fused/support.py` refuses all but the default of these settings.
DEFAULT_ONLY = {"network": "torso"}


def test_each_setting_has_been_weighed_for_the_fused_learner():
    """A new setting fails here until the kernels implement it, or `fused/support.py` leaves it to torch."""
    tables = (IMPLEMENTED, UNRELATED, DEFAULT_ONLY)
    keys = [f"{part}.{name}".lstrip(".") for table in tables for part in table for name in table[part].split()]
    assert sorted(keys) == sorted(setting_keys())


def test_cases_in_pairs_hold_every_pair_of_values():
    choices = {"a": range(3), "b": range(4), "c": range(2), "d": range(3)}
    cases = in_pairs(**choices)
    assert len(cases) < 20
    for one, other in combinations(choices, 2):
        assert {(case[one], case[other]) for case in cases} == set(product(choices[one], choices[other]))
