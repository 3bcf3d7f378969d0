"""`network.categorical`: what is taken for category codes, and how the network reads them."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box

import rlrun
from rlrun import ConfigError
from rlrun.policy.weights import load_weights, save_weights
from tests.agents import small_agent
from tests.support import game, small_config, weights_of

BYTES = (0, 255, (5, 5), "uint8")


class Shows(gym.Env):
    """Shows whole numbers below `below`, or with `halves` has a measurement in its last entry. Pays for action 1."""

    action_space = gym.spaces.Discrete(2)
    late_code = None

    def __init__(self, box, below, halves=False):
        self.observation_space, self.below, self.halves = Box(*box[:2], tuple(box[2]), np.dtype(box[3])), below, halves

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        space = self.observation_space
        obs = self.np_random.integers(self.below, size=space.shape).astype(space.dtype)
        obs.flat[-1] += 0.5 * self.halves
        obs.flat[0] = self.late_code or obs.flat[0]
        return obs, {}

    def step(self, action):
        return self.reset()[0], float(action), True, False, {}


def shows(box, below, **kwargs):
    return {"factory": f"{__name__}:Shows", "kwargs": {"box": list(box), "below": below, **kwargs}}


def codes_of(env, **settings):
    return [set(part.codes) for part in small_agent(env, **settings).learner.network.task.observation.parts]


@pytest.mark.parametrize(
    ("box", "below", "sizes"),
    [
        ((0, 6, (4, 4), "int64"), 2, {7}),
        (BYTES, 11, {16}),
        ((0, 255, (5, 5, 3), "uint8"), 256, set()),  # pixels
        ((0, 255, (5, 5, 3), "uint8"), 2, set()),  # two tones
        ((0, 3, (84, 84, 1), "uint8"), 4, set()),  # too large
        ((0, 1, (10, 10, 4), "bool"), 2, set()),
        ((0, 255, (6,), "uint8"), 5, set()),  # counts, which may yet grow
        ((0, 1000, (30,), "int64"), 5, set()),
        ((0, 6, (4,), "float32"), 5, set()),
    ],
)
def test_what_auto_takes_for_codes(box, below, sizes):
    assert codes_of(shows(box, below)) == [sizes]


def test_true_follows_the_bounds_unless_they_are_loose_and_costly():
    assert codes_of(shows((0, 255, (6,), "uint8"), 5), network__categorical=True) == [{256}]
    assert codes_of(shows(BYTES, 40), network__categorical=True) == [{60}]
    assert codes_of(shows((0, 6, (4,), "float32"), 5, halves=True), network__categorical=True) == [{7, 0}]
    assert codes_of(shows(BYTES, 11), network__categorical=False) == [set()]
    assert codes_of(shows((0, 6, (4,), "int64"), 5), network__standardize=True) == [set()]
    with pytest.raises(ConfigError, match=r"network\.categorical.*no Box with whole numbers"):
        small_agent(network__categorical=True)
    with pytest.raises(ConfigError, match="expected one of auto, true, false"):
        small_agent(network__categorical="maybe")


def test_each_code_adds_its_row_and_any_other_value_counts_as_the_nearest():
    network = small_agent(shows((1, 3, (2,), "int64"), 2), network__hidden=[]).learner.network
    layer = network.head.layer
    layer.weight.data[:, 0], layer.bias.data[0] = torch.tensor([9e9, 9e9, 1, 2, 10, 20]), 100
    seen = np.float32([[1, 1], [2, 3], [3, 2], [-5, 77], [2.4, 1.6]])
    assert network.q_values(seen)[:, 0].tolist() == [100, 121, 112, 120, 111]


def test_a_value_beside_guessed_codes_adds_the_root_of_its_distance():
    agent = small_agent(shows((1, 3, (2,), "float32"), 2), network__hidden=[], network__categorical=True)
    layer = agent.learner.network.head.layer
    layer.weight.data[:, 0], layer.bias.data[0] = torch.tensor([1000, 2000, 1, 2, 10, 20]), 100
    seen = np.float32([[2, 3], [7, 1], [1, -8], [2.25, 1], [1e9, 1]])
    assert agent.learner.network.q_values(seen)[:, 0].tolist() == [121, 2102, -5900, 601, 16_102]


class Ladder(gym.Env):
    """A rung's number among bytes, which random play keeps under 16. The right action changes at rung 20."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space = Box(0, 255, tuple(shape), np.uint8)

    def show(self):
        obs = np.zeros(self.observation_space.shape, np.uint8)
        obs.flat[0] = self.rung
        return obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rung = 0
        return self.show(), {}

    def step(self, action):
        right = bool(action == (self.rung >= 20))
        self.rung += right
        return self.show(), float(right), not right or self.rung == 40, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "categorical"), [([32], "auto"), ([4, 4, 2], True)])
def test_a_value_that_random_play_never_showed_is_learned(shape, categorical):
    env, network = {"factory": f"{__name__}:Ladder", "kwargs": {"shape": shape}}, {"categorical": categorical}
    result = rlrun.train({"device": "cpu", "env": env, "network": network, "train": {"steps": 30_000}}, out="run")
    assert rlrun.load("run").network.task.observation.has_codes and result.best_return == 40


def test_only_the_numbers_beside_codes_are_standardized():
    config = small_config(game("AnySpace", observation="codes"), network__standardize=True, train__steps=120)
    rlrun.train(config, out="run")
    assert np.flatnonzero(rlrun.load("run").network.torso.standardizer.shift).tolist() == [18, 19]
    assert yaml.safe_load(Path("run/config.yaml").read_text())["network"]["categorical"] == "auto"


def test_a_resume_keeps_the_choice_and_warns_of_a_code_out_of_range(monkeypatch):
    config = small_config(shows((0, 15, (5, 5), "uint8"), 11), train__steps=200)
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 150}, out="run")
    rlrun.resume("run", {"train.steps": 200})
    assert weights_of("run") == weights_of("whole")
    monkeypatch.setattr(Shows, "late_code", 200)
    events = []
    rlrun.resume("run", {"train.steps": 220}, listener=events.append)
    assert any("held 200, which is read as the nearest of its codes, 0 to 15" in str(event) for event in events)
    rlrun.train(config, {"train.init_from": "run", "train.steps": 1}, out="next", listener=events.append)
    assert rlrun.load("next").network.task == rlrun.load("whole").network.task


def test_weights_without_the_key_read_numbers():
    config = small_config(shows(BYTES, 11), train__steps=1)
    rlrun.train(config, {"network.categorical": False}, out="old")
    saved = load_weights(Path("old/last.safetensors"))
    del saved["network"]["categorical"]
    save_weights(Path("weights.safetensors"), saved)
    rlrun.train(config, {"train.init_from": "weights.safetensors"}, out="run")
    assert weights_of("run") == weights_of("old")
    with pytest.raises(ConfigError, match=r"need network\.categorical=false"):
        rlrun.train(config, {"train.init_from": "weights.safetensors", "network.categorical": True})


FLAT = ["minigrid.wrappers:ImgObsWrapper", "gymnasium.wrappers:FlattenObservation"]


@pytest.mark.parametrize("wrappers", [[], FLAT])
def test_minigrid_trains_from_its_id_alone(wrappers):
    events, env = [], {"id": "MiniGrid-DoorKey-5x5-v0", "wrappers": wrappers, "max_episode_steps": 20}
    result = rlrun.train(small_config(env, train__steps=120), out="run", listener=events.append)
    assert result.backend == "fused" and result.updates and rlrun.evaluate("run").episodes == 2
    assert any("is read as category codes from 0 to 15" in str(event) for event in events)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["network"]["categorical"] is True


def test_check_says_what_is_read_as_codes(monkeypatch):
    monkeypatch.setattr("rlrun.evaluation.check.MOST_STEPS", 50)
    found = rlrun.check({"env": shows(BYTES, 11)})
    assert found.spaces["observation"] == "25 inputs: category codes from 0 to 15 of shape (5, 5)"
    assert found.copies_agree and not found.problems
