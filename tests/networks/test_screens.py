"""`network.image_size` and `network.grayscale`, and the defaults for a screen."""

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

import rlrun
from examples.orchard import Orchard
from rlrun.config.resolve import resolve, to_yaml
from rlrun.config.settings import Settings
from rlrun.networks.convolutions import ImageEncoder
from rlrun.policy.onnx import _shrunk
from rlrun.spaces.images import Shrinking, auto_size
from rlrun.spaces.observations import Part
from tests.agents import agent_of, small_agent
from tests.networks.screens import Dot, screen
from tests.support import CARTPOLE, game, slow, small_config, weights_of

ORCHARD = {"factory": "examples.orchard:Orchard"}
PONG = {"id": "pong", "api": "atari", "num_envs": 1}


def test_shrinking_by_hand():
    """Three columns become blocks of one and of two. Pure red is 77/256 as bright as white."""
    image = np.array([[1, 2, 4], [2, 4, 255]], np.uint8)
    assert Shrinking((2, 3), True, (1, 2), False).apply(image[None], True).tolist() == [[2, 66]]
    assert Shrinking((2, 3), True, (1, 2), False).apply(image[None] / 1, False).tolist() == [[1.5, 66.25]]
    colours = np.array([[[255, 0, 0], [255, 255, 255]]], np.uint8)
    assert Shrinking((1, 2, 3), False, (1, 2), True).apply(colours[None], True).tolist() == [[77, 255]]


@given(st.integers(1, 600), st.integers(1, 40), st.integers(1, 9), st.booleans(), st.booleans(), st.booleans())
def test_the_onnx_models_shrinking_gives_the_same_bytes(height, width, most, channels_first, grayscale, is_white):
    shape = (3, height, width) if channels_first else (height, width, 3)
    shrinking = Shrinking(shape, channels_first, (min(height, most), min(width, most + 2)), grayscale)
    images = np.random.default_rng(height).integers(255 * is_white, 256, (2, *shape), np.uint8)
    part = Part((), shrinking.stored_shape, "uint8", is_frame=True, shrinking=shrinking)
    np.testing.assert_array_equal(_shrunk(part, torch.tensor(images).view(2, 1, -1))[:, 0], part.flat_rows(images))


def test_auto_sizes():
    sizes = {(84, 84): (42, 42), (400, 600): (36, 54), (48, 48): (48, 48), (30, 2000): (24, 333)}
    assert {given: auto_size(*given) for given in sizes} == sizes


def test_a_screen_loses_its_mean_and_its_furthest_pixel_becomes_5():
    part = Part((), (24, 24), "uint8", is_frame=True, scale=1 / 255, is_screen=True)
    encoder = ImageEncoder(part, 1, "auto", torch.Generator().manual_seed(0))
    frames = np.full((4, 576), 100, np.uint8)
    frames[0, 7] = 200
    encoder.fit(frames)
    assert (encoder.background[[0, 7]].tolist(), encoder.gain.item()) == ([100, 125], pytest.approx(5 / 75))
    encoder.fit(frames[1:])
    assert encoder.gain.item() == pytest.approx(5 / (255 / 16))


@pytest.mark.parametrize(
    ("env", "network", "shape", "first_filters"),
    [
        (ORCHARD, {}, (36, 54, 3), (16, 4, 4, 12)),
        (PONG, {}, (42, 42), (16, 4, 4, 4)),
        slow(PONG, {"image_size": 84}, (84, 84), (32, 8, 8, 4)),
        slow(ORCHARD, {"image_size": 84, "grayscale": True}, (84, 84, 1), (32, 8, 8, 1)),
        slow(screen("planes"), {"image_size": [30, 99], "grayscale": True}, (1, 30, 36), (16, 4, 4, 4)),
        slow(screen("colour"), {"image_size": None}, (75, 101, 3), (32, 8, 8, 3)),
        slow(screen("colour"), {"torso": "impala"}, (75, 101, 3), (16, 3, 3, 3)),
    ],
)
def test_the_size_chooses_the_network(env, network, shape, first_filters):
    agent = agent_of({"env": env, "device": "cpu", "network": network, "train": {"overlap": False}})
    assert agent.source.spec.observation.parts[0].shape == shape
    assert agent.source.replay.ring.obs[0].nbytes == np.prod(shape)
    assert agent.learner.network.torso.encoders[0].weights[0].shape == first_filters
    assert agent.learner.name == ("torch" if "torso" in network else "fused")


def test_a_config_of_format_2_keeps_the_classic_network():
    agent = agent_of(small_config(screen("grey")) | {"format": 2})
    assert agent.learner.network.torso.encoders[0].weights[0].shape == (32, 8, 8, 1)


def test_a_sweep_leaves_the_defaults_of_a_screen_to_each_trial():
    job = yaml.safe_load(to_yaml(resolve(Settings({"env": screen("grey"), "algorithm": {"batch_size": 128}}))))
    config = agent_of(job).config
    assert (config.network.frame_stack, config.network.hidden, config.algorithm.batch_size) == (4, (128,), 128)


@pytest.mark.parametrize("space", ["colour", slow("floats"), slow("beside a vector")])
def test_the_defaults_learn_from_a_screen_and_the_policy_takes_its_frames(space):
    settings = {"train.steps": 1800, "eval.every": 0, "network.frame_stack": 1, "algorithm.gamma": 0}
    assert rlrun.train({"env": screen(space)}, settings, "run").backend == "fused"
    policy, env, right = rlrun.load("run"), Dot(space), 0
    for seed in range(50):
        right += env.step(policy.act(env.reset(seed=seed)[0]))[1]
    assert right >= 45


@pytest.mark.slow
def test_a_screen_resumes_exactly_in_workers_and_starts_another_run():
    config = small_config(screen("colour") | {"num_envs": 2}, train__steps=300)
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 150}, out="pieces")
    assert rlrun.resume("pieces", {"train.steps": 300, "env.workers": 1}).exact_resume
    assert weights_of("whole") == weights_of("pieces")
    rlrun.train(config, {"train.init_from": "whole"}, out="again")
    backgrounds = [rlrun.load(run).network.torso.encoders[0].background for run in ("whole", "again")]
    assert backgrounds[0].any() and torch.equal(*backgrounds)
    with pytest.raises(rlrun.ConfigError, match=r"network\.image_size: the weights store .* \(37, 50, 3\)"):
        rlrun.train(config, {"train.init_from": "whole", "network.image_size": 30})


@pytest.mark.parametrize(
    ("env", "network", "message"),
    [
        (CARTPOLE, {"image_size": 42}, "image_size: cannot apply: the observation holds no image"),
        (CARTPOLE, {"grayscale": True}, "grayscale: cannot apply: the observation holds no image"),
        (screen("floats"), {"grayscale": True}, "grayscale: cannot apply: it needs an image of three channels"),
        ({"id": "MinAtar/Breakout-v1"}, {"image_size": 5}, "image_size: cannot apply: .* holds flags"),
        (game("AnySpace", observation="frames"), {"image_size": [3]}, "image_size: "),
        (ORCHARD, {"image_size": 1}, "image_size: would put over 65,535 pixels"),
    ],
)
def test_image_settings_that_cannot_apply(env, network, message):
    with pytest.raises(rlrun.ConfigError, match=message):
        small_agent(env, network=network)


def test_a_script_earns_the_orchards_best_return():
    env, total, ended = Orchard(), 0, False
    env.reset(seed=0)
    while not ended:
        goal = (
            env.x + 2 * env.drift
            if env.prizes[-1] > 0
            else env.x + (200 if env.x + env.drift * (360 - env.y) / 30 < 300 else -200)
        )
        _, reward, ended, *_ = env.step(1 + int(np.sign(goal - env.basket)) * (abs(goal - env.basket) > 25))
        total += reward
    assert total == 8
