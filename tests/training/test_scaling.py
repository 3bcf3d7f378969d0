import gymnasium as gym
import numpy as np
import pytest
import torch

import rlrun
from rlrun.networks.standardizer import Readings, RunningStandardizer
from rlrun.training.reward_sizes import RewardSizes
from tests.habits import Lamps
from tests.support import DEFAULT_AGENT, ROOT, episodes_of, small_config

LEFT_LAMP = np.float32([1, 0])


class InUnits(Lamps):
    """The inputs are `size * lamps + offset`, and a right press pays `prize`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, prize=1, size=1, offset=0):
        self.prize, self.size, self.offset = prize, np.float32(size), np.float32(offset)

    def see(self):
        return super().see() * self.size + self.offset

    def pay(self, action):
        return super().pay(action) * self.prize


class Late(InUnits):
    """For its first 1,500 steps it pays `first_prize`, and with `is_dark` its inputs do not vary."""

    def __init__(self, first_prize=0, is_dark=False, **units):
        super().__init__(**units)
        self.steps, self.prizes, self.is_dark = 0, (first_prize, self.prize), is_dark

    def see(self):
        return np.zeros(2, np.float32) + self.offset if self.is_dark and self.steps < 1500 else super().see()

    def step(self, action):
        self.steps += 1
        self.prize = self.prizes[self.steps > 1500]
        return super().step(action)


def trained(out, game=InUnits, steps=1500, backend="fused", **kwargs):
    """With gamma 0, a Q-value is the reward of its action."""
    settings = DEFAULT_AGENT | {
        "algorithm__gamma": 0,
        "algorithm__lr": {"start": 1e-2, "end": 1e-5, "steps": steps},
        "backend": backend,
    }
    env = {"factory": f"{__name__}:{game.__name__}", "kwargs": kwargs}
    rlrun.train(small_config(env, train__steps=steps, eval__episodes=0, replay__capacity=800, **settings), out=out)
    return rlrun.load(out, last=True)


@pytest.mark.parametrize(
    ("rewards", "horizon", "expected"),
    [
        ([0, 0], 100, 0),
        ([2, -2, 2, -2], 100, 20),  # 2 * sqrt(100)
        ([3, 0, 0, 0], 100, 15),  # a quarter of the steps pay: 3 * sqrt(25)
        ([3, 0, 0, 0], 2, 3),  # never less than one reward
        ([1, -500, -500, -500], 4, 2),  # Penalties that stand apart are left out, however many they are.
        ([-1e-9, *[-3] * 15], 4, 6),  # One cost near 0 is no group.
    ],
)
def test_the_typical_return_by_hand(rewards, horizon, expected):
    assert RewardSizes.of(np.float32(rewards)).typical_return(horizon) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("large", "among", "largest_before", "expected"),
    [
        (500, 3, 0, 50),  # a tenth of the largest
        (-1e5, 3, 0, 100),  # a common penalty: 100 gains
        (-1e8, 3, 0, 1e4),  # but at most 10,000 units
        (-1e5, 999, 0, 1e4),  # a rare one: a tenth
        (-1e5, 999, 1e5, 100),  # a known one
    ],
)
def test_the_least_unit_by_hand(large, among, largest_before, expected):
    assert RewardSizes.of(np.float32([large] + [1] * among)).least_unit(largest_before) == pytest.approx(expected)


def test_running_statistics_by_hand():
    standardizer = RunningStandardizer(3)
    values = np.float32([[1, 7, 0], [3, 7, 0], [5, 7, 0], [7, 7, 4]])
    standardizer.fit(Readings(values, np.arange(2), np.arange(2)))
    assert standardizer(torch.tensor([4.0, 9, 4])).tolist() == [2, 0, 0]  # The columns that have not varied give 0.
    standardizer.fit(Readings(values, np.arange(2, 4), np.arange(4)))
    # The means are 4 and 1, and the variances 5 and 3.
    assert standardizer(torch.tensor([9.0, 9, 4])).tolist() == pytest.approx([5**0.5, 0, 3**0.5])
    # 8 deviations give 5 + ln(1 + 3), and nothing gives more than 15.
    assert standardizer(torch.tensor([4 + 8 * 5**0.5, 7, -3e38])).tolist() == pytest.approx([5 + np.log(4), 0, -15])


def test_a_rare_input_stays_within_five():
    values = np.zeros((10_000, 1), np.float32)
    values[5] = 0.001
    (standardizer := RunningStandardizer(1)).fit(Readings(values, *[np.arange(len(values))] * 2))
    assert standardizer(torch.tensor([0.001])).item() == pytest.approx(5)


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_other_units_give_the_same_run_and_values_in_those_units(backend):
    """Powers of 2 leave the rounding alone."""
    plain = trained("plain", backend=backend)
    other = trained("other", backend=backend, prize=1024, size=[2**-10, 2**12])
    assert [1024 * row["return"] for row in episodes_of("plain")] == [row["return"] for row in episodes_of("other")]
    assert plain.q_values(LEFT_LAMP) == pytest.approx([1, 0], abs=0.03)
    assert other.q_values(LEFT_LAMP * 2**-10) == pytest.approx(1024 * plain.q_values(LEFT_LAMP), abs=1e-3)


def test_small_inputs_far_from_zero_are_learned():
    policy = trained("run", prize=1e-4, size=0.01, offset=-300)
    assert policy.q_values(LEFT_LAMP * 0.01 - 300) == pytest.approx([1e-4, 0], abs=3e-6)


@pytest.mark.parametrize(("first_prize", "prize"), [(0, 1e5), (0, 1e-5), (1e-3, 1e3)])
def test_a_late_reward_is_learned_at_its_size(first_prize, prize):
    policy = trained("run", Late, 5000, first_prize=first_prize, prize=prize)
    assert policy.q_values(LEFT_LAMP) == pytest.approx([prize, 0], abs=0.05 * prize)


@pytest.mark.parametrize("size", [1e-4, 1e4])
def test_an_input_that_first_varies_late_is_learned(size):
    policy = trained("run", Late, 5000, first_prize=1, is_dark=True, size=size, offset=3 * size)
    assert policy.q_values((LEFT_LAMP + 3) * size) == pytest.approx([1, 0], abs=0.05)


def test_weights_to_start_from_bring_their_scaling():
    first = trained("first", prize=500, size=100)
    env = {"factory": f"{__name__}:InUnits", "kwargs": {"prize": 500, "size": 100}}
    config = {"env": env, "network": {"hidden": [16]}, "train": {"steps": 50, "init_from": "first"}}
    rlrun.train(config, out="second")
    assert rlrun.load("second").q_values(LEFT_LAMP * 100) == pytest.approx(first.q_values(LEFT_LAMP * 100), abs=10)


def test_weights_of_the_first_release_start_a_run_under_todays_defaults():
    old = ROOT / "tests/formats/v1/single"
    config = {"env": {"id": "CartPole-v1"}, "network": {"hidden": [4]}, "train": {"steps": 50, "init_from": str(old)}}
    rlrun.train(config, out="run")
    obs = np.float32([0.1, -0.2, 0.03, 0.4])
    np.testing.assert_array_equal(rlrun.load("run").q_values(obs), rlrun.load(old).q_values(obs))
