import numpy as np
import pytest
import torch
from torch import nn

import rlrun
from rlrun.networks.convolutions import ImageEncoder
from rlrun.networks.impala import ImpalaEncoder
from rlrun.spaces.observations import Part
from tests import games
from tests.agents import advance, small_agent
from tests.support import game, small_config


@pytest.mark.parametrize(
    ("shape", "channels", "to_channels_first", "layers", "outputs"),
    [
        ((84, 84), "auto", lambda stack: stack, [(4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)], 3136),
        ((3, 40, 50), "auto", lambda stack: stack.flatten(1, 2), [(12, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)], 128),
        ((10, 10, 4), "auto", lambda stack: stack.permute(0, 1, 4, 2, 3).flatten(1, 2), [(16, 16, 3, 1)], 1024),
        ((5, 5, 9), "auto", lambda stack: stack.permute(0, 1, 4, 2, 3).flatten(1, 2), [(36, 16, 3, 1)], 144),
        ((5, 5, 9), "first", lambda stack: stack.flatten(1, 2), [(20, 16, 3, 1)], 336),
    ],
)
def test_an_encoder_is_torchs_own_convolution_of_pixels_scaled_once(
    shape, channels, to_channels_first, layers, outputs
):
    generator = torch.Generator().manual_seed(0)
    encoder = ImageEncoder(Part((), shape, "uint8", is_frame=True, scale=1 / 255), 4, channels, generator)
    stacks = torch.randint(256, (2, 4, *shape), dtype=torch.uint8, generator=generator)
    expected = to_channels_first(stacks) / 255
    for layer, weight, bias in zip(layers, encoder.weights, encoder.biases, strict=True):
        convolution = nn.Conv2d(*layer)
        convolution.load_state_dict({"weight": weight.permute(0, 3, 1, 2), "bias": bias})
        expected = convolution(expected).relu()
    assert encoder.outputs == outputs
    torch.testing.assert_close(encoder(stacks.flatten(2)), expected.permute(0, 2, 3, 1).flatten(1))


def test_the_impala_encoder_is_three_stages_of_torchs_own_layers():
    generator = torch.Generator().manual_seed(0)
    encoder = ImpalaEncoder(Part((), (84, 84), "uint8", is_frame=True, scale=1 / 255), 4, "auto", generator)
    stacks, layers = torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8, generator=generator), []
    for weight, bias in zip(encoder.weights, encoder.biases, strict=True):
        layers.append(nn.Conv2d(weight.shape[3], weight.shape[0], 3, padding="same"))
        layers[-1].load_state_dict({"weight": weight.permute(0, 3, 1, 2), "bias": bias})
    expected = stacks / 255
    for first in (0, 5, 10):
        expected = nn.MaxPool2d(3, 2, 1)(layers[first](expected))
        for block in (first + 1, first + 3):
            expected = expected + nn.Sequential(nn.ReLU(), layers[block], nn.ReLU(), layers[block + 1])(expected)
    assert [layer.out_channels for layer in layers] == [16] * 5 + [32] * 10 and encoder.outputs == 32 * 11 * 11
    torch.testing.assert_close(encoder(stacks.flatten(2)), expected.relu().permute(0, 2, 3, 1).flatten(1))


def test_bfloat16_convolutions_are_close_and_leave_float32_weights():
    env = game("AnySpace", observation="frames")
    full, half = (
        advance(small_agent(env, backend="torch", train__conv_dtype=name), 50) for name in ("float32", "bfloat16")
    )
    for agent in (full, half):
        agent.learner.learn(1, 1e-3)
    difference = (half.learner.gradient - full.learner.gradient).norm() / full.learner.gradient.norm()
    assert 1e-4 < difference < 0.1 and half.learner.weights.dtype == torch.float32


@pytest.mark.parametrize("setting", [{"network__torso": "impala"}, {"train__conv_dtype": "bfloat16"}], ids=str)
def test_settings_for_convolutions_need_an_image(setting):
    with pytest.raises(rlrun.ConfigError, match="cannot apply: the observation holds no image"):
        small_agent(**setting)


def test_a_dict_keeps_images_as_bytes_and_every_part_reaches_the_network():
    config = small_config(game("AnySpace", observation="mixed_frames"), network__standardize=True, train__steps=120)
    policy, space = rlrun.load(rlrun.train(config).run), games.SPACES["mixed_frames"]
    observation = policy.network.task.observation
    assert (observation.dtype, observation.width) == (np.uint8, 75 + 4 * 3 + 4 * 32 + 4 * 3 + 9)
    assert policy.network.torso.standardizer.scale.tolist() == pytest.approx([3**0.5 / 9] * 3 + [1] * 3, rel=0.2)
    space.seed(0)
    obs, other = {**space.sample(), "item": 0}, {**space.sample(), "item": 1}
    for name in obs:
        assert policy.q_values({**obs, name: other[name]}).tolist() != policy.q_values(obs).tolist(), name
    with pytest.raises(ValueError, match=r"\['health'\] is not finite"):
        policy.act({**obs, "health": np.array([0, np.nan, 0])})


@pytest.mark.parametrize(
    "env",
    [
        {"id": "MinAtar/Breakout-v1", "num_envs": 3},
        {"id": "FrozenLake-v1", "num_envs": 3},
        {"id": "CartPole-v1", "num_envs": 3, "stepping": "native"},
        {"id": "breakout", "api": "atari", "num_envs": 3, "max_episode_steps": 25},
    ],
    ids=lambda env: env["id"],
)
def test_a_drawn_stack_is_what_the_actor_saw(env):
    agent, seen = small_agent(env, network__frame_stack=4, replay__capacity=120, algorithm__batch_size=300), {}
    ring = agent.source.replay.ring
    for _ in range(70):
        seen.update(zip((ring.written * 3 + np.arange(3)) % 120, agent.source.actor.inputs[0].copy(), strict=True))
        advance(agent)
    batch = agent.source.replay.sample(0)
    assert agent.counters.episodes >= 3 and (batch.frame_indices == -1).any()
    np.testing.assert_array_equal(batch.obs, [seen[slot] for slot in batch.slot])


@pytest.mark.parametrize(("observation", "backend"), [("index", "fused"), ("vector", "fused"), ("frames", "torch")])
def test_a_stack_remembers_in_training_evaluation_and_the_policy(observation, backend):
    config = small_config(game("Blink", observation=observation), network__frame_stack=2, algorithm__lr=0.01)
    result = rlrun.train(config, {"backend": backend})
    assert (result.backend, rlrun.evaluate(result.run, episodes=20, last=True).mean_return) == (backend, 1)
    policy, shown = rlrun.load(result.run, last=True), games.Blink(observation).sights
    for light in (0, 1):
        policy.reset()
        fresh = policy.q_values(shown[2]).tolist()
        policy.act(shown[light])
        assert policy.q_values(shown[2]).tolist() == policy.q_values(shown[2]).tolist() != fresh
        assert policy.act(shown[2]) == light
        policy.reset()
        assert policy.q_values(shown[2]).tolist() == fresh


def test_a_stacked_policy_has_no_exact_return():
    score = rlrun.evaluate(
        rlrun.train(small_config({"id": "FrozenLake-v1"}, network__frame_stack=2, train__steps=5)).run
    )
    assert score.exact_return is None and score.optimal_return == pytest.approx(0.744190, abs=1e-6)
