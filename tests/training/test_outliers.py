"""The default scaling with glitches in the inputs, and with large penalties."""

import numpy as np
import pytest
import torch

import rlrun
from rlrun.networks.outliers import fences
from rlrun.networks.standardizer import Readings, RunningStandardizer, standardizer_for
from tests.agents import advance, agent_of, small_agent
from tests.offline.logs import offline_config, save_log, step
from tests.support import weights_of
from tests.teams.games import NEVER, script
from tests.training.signs import Cliff, Lottery, Sign, config_of, readings, score, trained


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-2, -1, 0, 1, 9999], (-10, 10)),  # The distances are 1, 1, 2 and 9999, and the bulk ends at 2.
        ([0] * 99 + [7], (-35, 35)),  # A rare event is all of the bulk.
        ([-1, 0, 0, 0, 1, 2, 2, 9999, 9999], (-9, 11)),  # 9999 counts once.
        ([3, 3], (-np.inf, np.inf)),
    ],
)
def test_fences_by_hand(values, expected):
    assert fences(np.float32(values)) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "kwargs",
    [
        {"glitches": 0.002},
        {"glitches_at": [5000]},
        {"glitches_at": list(range(1, 60)), "glitch": -1e30},
        {"glitches": 0.002, "glitch": 3e38, "unit": 1e-4},
        {"glitches": 0.1, "glitch": 0, "offset": 1000},
    ],
)
def test_glitches_leave_a_task_learnable(kwargs):
    assert score(trained(Sign, 30_000, kwargs), **kwargs) >= 18


def test_a_single_fit_leaves_glitches_out():
    assert score(trained(Sign, 30_000, {"glitches": 0.01, "glitch": 1e30}, network={"standardize": True})) >= 18


def fitted_in_pieces(column, ends):
    standardizer, values = RunningStandardizer(1), np.float32(column)[:, None]
    for start, end in zip([0, *ends], ends, strict=False):
        standardizer.fit(Readings(values, np.arange(start, end), np.arange(end)))
    return standardizer.scale.item()


@pytest.mark.parametrize("glitches", [slice(0, 3), slice(2000, 3000), slice(5, None, 7)])
def test_glitches_at_the_start_and_a_stuck_sensor_leave_the_scale_alone(glitches):
    column = np.random.default_rng(0).normal(size=4000)
    column[glitches] = 9999
    assert fitted_in_pieces(column, [4, 8, 16, 512, 1024, 2000, 3000, 4000]) == pytest.approx(1, rel=0.05)


def test_a_glitch_in_a_constant_input_is_dropped_once_that_varies():
    column = np.append(np.zeros(2000), np.random.default_rng(0).random(2000))
    column[700] = 9999
    assert fitted_in_pieces(column, [1000, 2000, 3000, 4000]) > 1


def test_an_input_that_comes_to_rest_keeps_its_scale_and_one_that_moves_on_is_followed():
    column = np.random.default_rng(0).normal(size=30_000)
    ends = list(range(1000, 30_001, 1000))
    assert fitted_in_pieces(column * np.where(np.arange(30_000) < 2000, 1, 1e-7), ends) < 5
    assert fitted_in_pieces(column + 1000 * (np.arange(30_000) >= 20_000), ends) < 0.01


def test_extremes_that_became_rare_do_not_change_the_scale_at_once():
    """A runner's angle spans ±10 while it learns and ±0.3 afterwards. One more fall must not refit it to the latter."""
    random = np.random.default_rng(0)
    column = np.concatenate([random.uniform(-10, 10, 2000), random.uniform(-0.3, 0.3, 150_000), [10.5]])
    standardizer, rows = RunningStandardizer(1), np.arange(len(column))
    for start, end in ((0, 2000), (2000, 151_000), (151_000, len(column))):
        standardizer.fit(Readings(np.float32(column)[:, None], rows[start:end], rows[:end:10]))
        assert start == 0 or 1 / standardizer.scale.item() == pytest.approx(2, rel=0.02)


def test_a_flag_with_a_glitch_stays_a_flag():
    values = np.float32([0, 1] * 50 + [9999])[:, None]
    (standardizer := standardizer_for(True, 1)).fit(Readings(values, np.arange(101), np.arange(101)))
    assert standardizer(torch.tensor([1.0, 9999])).tolist() == pytest.approx([1, 50 + np.log(9950)])


def test_a_fit_to_the_warm_up_stays_linear_over_all_of_cartpoles_track():
    agent = advance(small_agent(network__standardize=True, algorithm__learning_starts=900), 1000, learns=True)
    standardizer = agent.learner.network.torso.standardizer
    middle, halfway, end = standardizer(torch.tensor([[x, 0, 0, 0] for x in (0, 1.2, 2.4)]))[:, 0].tolist()
    assert end > 15
    assert end - halfway == pytest.approx(halfway - middle, rel=1e-4)


def test_a_glitch_in_logged_states_is_left_out():
    signs = np.random.default_rng(0).uniform(-1, 1, 300).tolist()
    save_log([step([x], [0, 1], 0, done=True) for x in [1e30, *signs]])
    assert agent_of(offline_config()).learner.network.torso.standardizer.scale.item() == pytest.approx(3**0.5, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("standardize", [True, "auto"])
def test_a_glitch_is_left_out_of_what_qmix_reads(standardize):
    env = script("pettingzoo", dies=[NEVER] * 2)
    agent = advance(small_agent(env, network={"mixer": "qmix", "standardize": False, "hidden": [4]}), 200)
    stored = agent.source.replay.stored_steps()
    fresh = small_agent(env, network={"mixer": "qmix", "standardize": standardize, "hidden": [4]}).learner.network
    read = stored.obs if stored.global_state is None else stored.global_state
    read[:] = np.random.default_rng(0).normal(size=read.shape)
    read[stored.slots[3]] = 9999
    fresh.fit_scaling(stored)
    assert fresh.mixer.standardizer.scale.numpy() == pytest.approx(1, rel=0.3)


def test_a_column_that_begins_to_vary_in_a_live_game_is_not_scaled_by_a_glitch():
    save_log([step([x, 0], [0, 1], 0, done=True) for x in range(5)])
    torso = agent_of(offline_config()).learner.network.torso
    torso.take_in_columns(np.float32([[0, x] for x in [*np.linspace(-1, 1, 50), 9999]]))
    assert torso.standardizer.scale[1] > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("kwargs", [{}, {"penalty": -50}, {"penalty": -1e5}, {"after": 15_000}, {"chance": 0.3}])
def test_small_rewards_are_learned_beside_a_large_penalty(kwargs):
    assert score(trained(Cliff, 30_000, kwargs)) >= (18 if kwargs else 19)


@pytest.mark.slow
@pytest.mark.parametrize(("rare", "usual", "mean"), [(100, 0, 4), (-100, 2, -2.08)])
def test_a_lottery_is_valued_by_its_mean(rare, usual, mean):
    policy = trained(Lottery, 30_000, {"rare": rare, "usual": usual})
    assert policy.network.q_values(readings()).mean(axis=0) == pytest.approx([1, mean], abs=1)
    assert np.mean(policy.act_batch(readings()) == (mean > 1)) > 0.95


def test_a_run_with_a_large_penalty_resumes_to_the_same_bits():
    config = config_of(Cliff, 3000, {"glitches": 0.01}, algorithm={"lr": 1e-3, "epsilon": 0.5})
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 1500}, out="run")
    rlrun.resume("run", {"train.steps": 3000})
    assert weights_of("run") == weights_of("whole")


def test_a_reward_past_the_limit_is_refused_and_one_at_it_is_learned():
    with pytest.raises(rlrun.RunError, match=r"step \d .*reward is 3e\+38, and the limit .* 1e\+30; scale"):
        trained(Sign, 10**6, {"prize": 3e38}, out="large")
    with pytest.raises(rlrun.RunError, match=r"shaped reward is 1e\+35, and the limit"):
        trained(Sign, 10**6, {"prize": 1e25}, out="shaped", shaping=[{"type": "scale", "factor": 1e10}])
    assert score(trained(Sign, 10_000, {"prize": 1e30})) > 18


def test_a_logged_reward_past_the_limit_is_refused_and_one_at_it_has_a_unit():
    save_log([step([0], [0], 0, 1), step([1], [0], 0, -3e38, True)])
    with pytest.raises(rlrun.ConfigError, match=r"-3e\+38 at step 2 of logged episode 1, and the limit"):
        agent_of(offline_config())
    save_log([step([1], [0], 0, 1e30, True)])
    assert agent_of(offline_config()).learner.network.value_unit.item() == pytest.approx(1e30)
