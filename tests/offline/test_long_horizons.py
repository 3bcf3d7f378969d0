"""Estimates of returns that take hundreds of steps to add up. The logged player acts at random."""

import numpy as np
import pytest

import rlrun
from rlrun.config.schema import DataConfig
from rlrun.data.read import read_dataset
from rlrun.evaluation.estimates.fitted_q import FittedQ
from rlrun.evaluation.estimates.fitting import Fitting
from rlrun.evaluation.estimates.least_squares import _stable_ridge
from rlrun.learners.devices import using_threads
from tests.offline.logs import cut, offline_config, save_log, step

ACTIONS = [0, 1]
STATES = {
    "clock": lambda t, actions, dice: [t / 400],
    "constant": lambda t, actions, dice: [1],
    "noise": lambda t, actions, dice: dice.normal(size=2).tolist(),
    "first action": lambda t, actions, dice: [t and 2 * actions[0] - 1, dice.normal()],
}


def log(length, state, reward, is_cut=False, episodes=20):
    dice, logged = np.random.default_rng(0), []
    for _ in range(episodes):
        actions = dice.integers(2, size=length).tolist()
        lines = [
            step(STATES[state](t, actions, dice), ACTIONS, action, reward(t, actions), t == length - 1 and not is_cut)
            for t, action in enumerate(actions)
        ]
        logged.append(lines + [cut(STATES[state](length, actions, dice), ACTIONS)] * is_cut)
    save_log(*logged)


def value_of_always(action, gamma):
    dataset = read_dataset(DataConfig("Data"), print)
    chosen = np.minimum(action, np.diff(dataset.offsets) - 1)  # The row after Done has one id.
    with using_threads(1):
        return FittedQ(dataset, gamma, Fitting(0)).fits(chosen, folds=1)[0]


@pytest.mark.slow
def test_the_command_sums_a_reward_of_1_over_400_steps():
    log(400, "clock", lambda t, actions: 1)
    rlrun.train(offline_config(algorithm__gamma=0.995, train__steps=20, eval__episodes=0), out="run")
    found = rlrun.evaluate("run", data="Data")
    assert found.logged_return == pytest.approx((1 - 0.995**400) / 0.005)
    assert found.estimated_return == pytest.approx(173, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("state", "is_cut"), [("clock", False), ("clock", True), ("noise", False), ("constant", True)])
def test_a_reward_of_1_over_1000_steps(state, is_cut):
    log(1000, state, lambda t, actions: 1, is_cut, episodes=8)
    assert value_of_always(1, 0.999) == pytest.approx(632, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("length", "state", "gamma"), [(300, "clock", 1), (300, "noise", 0.995), (600, "noise", 1)])
def test_100_at_step_300(length, state, gamma):
    log(length, state, lambda t, actions: 100 * (t == 299))
    assert value_of_always(1, gamma) == pytest.approx(100 * gamma**299, rel=0.05)


@pytest.mark.slow
def test_it_is_the_policy_that_earns_at_each_step():
    log(1000, "noise", lambda t, actions: 1 + actions[t], episodes=8)
    assert [value_of_always(action, 0.999) for action in ACTIONS] == pytest.approx([632, 1264], rel=0.05)


@pytest.mark.slow
def test_the_first_action_decides_what_step_300_pays():
    log(300, "first action", lambda t, actions: 100 * (t == 299) * actions[0])
    assert [value_of_always(action, 1) for action in ACTIONS] == pytest.approx([0, 100], abs=5)


def test_a_short_log_that_is_cut_off_is_valued_up_to_its_limit():
    log(10, "constant", lambda t, actions: actions[t], is_cut=True)
    assert value_of_always(1, 0.99) == pytest.approx((1 - 0.99**10) / 0.01, rel=0.05)


def test_the_ridge_grows_until_td_converges():
    # The first feature's equation has the slope -0.5, which a ridge of 0.1 does not mend and one of 1 does.
    assert _stable_ridge(np.diag([-0.5, 1, 1]), np.eye(3), hidden_width=1, steps=1)[0, 0] == 1
