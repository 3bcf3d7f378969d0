"""Inputs that no scaling can mend: those whose changes float32 loses, and clocks."""

import gymnasium as gym
import numpy as np
import pytest

import rlrun
from rlrun.spaces.clocks import clock_inputs
from rlrun.spaces.observations import ObservationSpec
from tests.training.signs import Sign, config_of, trained


class Clock(gym.Env):
    """The answer, one of four, comes as `start + answer * size`. The best return is 10."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, start, dtype, size=1, is_nested=False):
        self.start, self.dtype, self.size, self.is_nested = start, np.dtype(dtype), size, is_nested
        box = gym.spaces.Box(0, np.inf if self.dtype.kind == "f" else np.iinfo(dtype).max, (1,), self.dtype)
        self.observation_space = gym.spaces.Dict(time=box) if is_nested else box

    def ask(self):
        self.answer = int(self.np_random.integers(4))
        obs = np.array([self.start + self.answer * self.size], self.dtype)
        return {"time": obs} if self.is_nested else obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.asked = 0
        return self.ask(), {}

    def step(self, action):
        reward = float(action == self.answer)
        self.asked += 1
        return self.ask(), reward, self.asked == 10, False, {}


@pytest.fixture(autouse=True)
def short_checks(monkeypatch):
    monkeypatch.setattr("rlrun.evaluation.check.MOST_STEPS", 400)
    monkeypatch.setattr("rlrun.evaluation.check.SECONDS", 600)


@pytest.mark.parametrize(
    "kwargs",
    [
        {"start": 1.7e9, "dtype": "float64"},
        {"start": 1e6, "dtype": "float64", "size": 0.01},
        {"start": 1_700_000_000, "dtype": "int64", "is_nested": True},
        {"start": 17 * 10**17, "dtype": "uint64"},
        {"start": 2**25, "dtype": "int32"},
    ],
)
def test_changes_that_storing_loses_are_refused(kwargs):
    with pytest.raises(rlrun.ConfigError, match=r"observation(\['time'\])?\[0\] is near .* subtract a fixed offset"):
        trained(Clock, 6000, kwargs)
    assert "storing it as float32 loses" in rlrun.check(config_of(Clock, 1, kwargs)).problems[0]


def test_they_are_refused_in_a_worker_too():
    with pytest.raises(rlrun.ConfigError, match="storing it as float32 loses"):
        rlrun.train(config_of(Clock, 100, {"start": 1.7e9, "dtype": "float64"}), {"env.workers": 1})


@pytest.mark.parametrize(("start", "size", "dtype"), [(0, 1, "float64"), (1_700_000_001, 10**5, "int64")])
def test_without_the_offset_or_with_larger_changes_it_learns(start, size, dtype):
    policy = trained(Clock, 6000, {"start": start, "size": size, "dtype": dtype})
    assert [policy.act(np.array([start + answer * size], dtype)) for answer in range(4)] == [0, 1, 2, 3]


@pytest.mark.parametrize("clock", [True, False])
def test_check_and_the_diagnosis_name_a_clock(clock):
    config = config_of(Sign, 3000, {"clock": clock}, replay={"capacity": 2000})
    warnings, findings = rlrun.check(config).warnings, rlrun.train(config, out="run").diagnosis
    for texts in (warnings, [finding.text for finding in findings]):
        assert any("as a clock does: the observation[1]." in text for text in texts) == clock


def test_a_noisy_or_falling_clock_is_one_and_a_count_within_the_episode_is_none():
    time, noise = np.arange(400), np.random.default_rng(0).normal(size=400)
    rows = np.float32([time + 5 * noise, time % 50, -(time // 20), noise * time, time * 0]).T
    assert clock_inputs(ObservationSpec.of_floats(5), rows, 8) == ["the observation[0]", "the observation[2]"]
    assert not clock_inputs(ObservationSpec.of_floats(5), rows, 1)
