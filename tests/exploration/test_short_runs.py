"""A short run's warm-up and updates, and the advice for a slow environment."""

import time

import gymnasium as gym
import pytest

import rlrun
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.training.diagnosis import rules
from tests.support import CARTPOLE, small_config
from tests.training import signs


def schedule_of(source, **overrides):
    config = resolve(Settings(source, {key.replace("__", "."): value for key, value in overrides.items()}))
    return config.learning_starts, config.steps_a_round, config.updates_a_round, config.weight_decay


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"train__steps": 3000}, (200, 1, 4, 1)),
        ({"train__steps": 9000}, (200, 1, 4, 1)),
        ({"train__steps": 10_000}, (1000, 4, 1, 0.1)),
        ({"train__time_limit": "10s"}, (1000, 4, 1, 0.1)),
        ({"train__steps": 3000, "algorithm__train_freq": 4}, (200, 4, 1, 0.1)),
        ({"train__steps": 3000, "algorithm__gradient_steps": 1, "algorithm__learning_starts": 7}, (7, 4, 1, 0.1)),
    ],
)
def test_the_warm_up_and_the_updates_follow_from_the_length(settings, expected):
    assert schedule_of({"env": CARTPOLE}, **settings) == expected


def test_a_short_runs_config_gets_the_usual_updates_with_more_steps():
    result = rlrun.train({"env": CARTPOLE, "device": "cpu", "train": {"steps": 300}}, out="run")
    assert result.updates == 4 * 100
    assert schedule_of("run/config.yaml", train__steps=100_000) == (1000, 4, 1, 0.1)
    assert rlrun.resume("run", {"train.steps": 100_000, "train.episodes": 40}).updates < 4 * 100 + 3000


@pytest.mark.slow
def test_the_further_updates_do_not_fit_noise():
    assert signs.score(signs.trained(signs.Sign, 5000)) >= 18


class Slow(gym.Wrapper):
    def step(self, action):
        time.sleep(0.002)
        return self.env.step(action)


def test_a_slow_environment_is_named_with_what_would_help(monkeypatch):
    monkeypatch.setattr(rules, "SLOW_SHARE", 0)  # A busy machine changes the share.
    monkeypatch.setattr(rules, "SLOW_SECONDS", 0.3)
    result = rlrun.train(small_config(CARTPOLE | {"wrappers": [f"{__name__}:Slow"]}, train__steps=200))
    (text,) = (finding.text for finding in result.diagnosis if finding.code == "slow_environment")
    assert "env.workers" in text and "algorithm.train_freq: 1" in text
