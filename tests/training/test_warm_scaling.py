"""The scaling of weights from `train.init_from`: it stays on the same task, and follows other units."""

import numpy as np
import pytest

import rlrun
from tests.offline.logs import offline_config, save_log, step
from tests.support import ROOT, weights_of
from tests.training.signs import Cliff, Sign, config_of, readings, score, trained

FROM_FIRST = {"init_from": "first"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kwargs", "standardize"),
    [
        ({"offset": 1000}, "auto"),
        ({"unit": 1e-3}, "auto"),
        ({"unit": 1e4, "glitches": 0.01, "glitch": 1e9}, "auto"),
        ({"prize": 1e-4}, "auto"),
        ({"prize": 1e4}, "auto"),
        ({"offset": 1000, "prize": 1e-4}, True),
        ({"unit": 1e-3}, True),
    ],
)
def test_other_units_are_learned_as_from_nothing(kwargs, standardize):
    first = trained(Sign, 10_000, out="first", network={"standardize": standardize})
    policy = trained(Sign, 20_000, kwargs, train=FROM_FIRST)
    values = policy.network.q_values(readings(kwargs.get("unit", 1), kwargs.get("offset", 0)))
    assert score(policy, **kwargs) >= 18
    assert values.mean() / kwargs.get("prize", 1) == pytest.approx(first.network.q_values(readings()).mean(), rel=0.5)


@pytest.mark.parametrize("standardize", ["auto", True])
def test_the_same_task_leaves_the_values_alone(standardize):
    """The greedy steps never meet the penalty that set the unit, and the rate is too small to matter."""
    first = trained(Cliff, 10_000, out="first", network={"standardize": standardize})
    second = trained(Cliff, 1100, train=FROM_FIRST, algorithm={"epsilon": 0, "lr": 1e-12})
    assert second.network.value_unit == first.network.value_unit
    assert second.network.q_values(readings()) == pytest.approx(first.network.q_values(readings()), rel=0.02, abs=0.1)


def test_the_weights_stay_as_they_are_through_the_warm_up():
    trained(Sign, 2000, out="first")
    trained(Sign, 900, {"offset": 1000, "prize": 1e4}, train=FROM_FIRST)
    assert weights_of("run") == weights_of("first")


def test_a_resume_in_the_warm_up_gives_the_same_bits():
    trained(Sign, 2000, out="first")
    steady = {"lr": 1e-3, "epsilon": 0.5}
    config = config_of(Sign, 1500, {"offset": 1000, "prize": 1e-4}, train=FROM_FIRST, algorithm=steady)
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 600}, out="run")
    rlrun.resume("run", {"train.steps": 1500})
    assert weights_of("run") == weights_of("whole")


def test_weights_that_know_no_sizes_of_rewards_follow_smaller_ones():
    shaping = [{"type": "scale", "factor": 1e-4}]
    train = {"steps": 1100, "init_from": str(ROOT / "tests/formats/v1/single")}
    rlrun.train({"env": {"id": "CartPole-v1"}, "shaping": shaping, "train": train, "eval": {"episodes": 0}}, out="run")
    assert np.log10(rlrun.load("run", last=True).network.value_unit.item()) == pytest.approx(-3, abs=0.5)


@pytest.mark.slow
@pytest.mark.parametrize(("offset", "prize"), [(1000, 1e-4), (0, 1e4)])
def test_logged_episodes_in_other_units_are_learned(offset, prize):
    signs, logged = np.random.default_rng(0).uniform(-1, 1, 400).tolist(), [0, 1] * 200

    def train_on(offset, prize, out, **settings):
        pairs = zip(signs, logged, strict=True)
        save_log([step([x + offset], [0, 1], action, prize * (action == (x > 0)), True) for x, action in pairs])
        rlrun.train(offline_config(**settings), out=out)

    train_on(0, 1, "first")
    train_on(offset, prize, "run", train__init_from="first")
    values = [rlrun.load("run", last=True).q_values([offset + x], actions=[0, 1]) / prize for x in (-0.5, 0.5)]
    assert np.array(values) == pytest.approx(np.eye(2), abs=0.2)
