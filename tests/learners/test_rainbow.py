"""Quantiles, Munchausen targets, noise and importance weights, worked by hand. gamma is 0.9."""

from math import exp, log
from pathlib import Path

import numpy as np
import pytest
import torch

import rlrun
from rlrun.actions.sets import Fixed
from rlrun.networks.dense import Dense
from rlrun.networks.noise import draw_noise
from rlrun.spaces.actions import ActionSpec
from rlrun.values.quantile import Quantile
from tests.agents import advance, small_agent
from tests.learners.test_targets import learner_with, target_of
from tests.support import game, small_config
from tests.teams.games import team

on_both_learners = pytest.mark.parametrize("backend", ["fused", "torch"])
QUANTILES = {"type": "quantile", "quantiles": 2}


def one_step(mask=(1, 1, 1), final_mask=(1, 0, 1), ending="truncated"):
    return game("Counter", lengths=[1], ending=ending, mask=mask, final_mask=final_mask)


def test_the_quantile_loss():
    """Level 1/4 at 0 meets errors 0.5 and 3; level 3/4 at 2 meets -1.5 and 1."""
    expected = (0.25 * 0.125 + 0.25 * 2.5) / 2 + (0.25 * 1.0 + 0.75 * 0.5) / 2
    assert Quantile(2).loss(torch.tensor([[0.0, 2.0]]), torch.tensor([[0.5, 3.0]]), "huber")[0].tolist() == [expected]


@on_both_learners
@pytest.mark.parametrize(("double", "first", "second"), [(True, 1, 10), (False, 10, 19)])
def test_a_quantile_target_takes_the_legal_action_of_best_mean(backend, double, first, second):
    """Action 1 is best and illegal. Online, action 2 has the highest quantile and action 0 the higher mean."""
    settings = {"network__head": QUANTILES, "algorithm__loss": "huber", "algorithm__double": double}
    online, target = (-4, -4, 0, 0, -20, 9), (0, 10, 50, 50, 10, 20)
    learner = learner_with(backend, one_step(), 1, online, target, replay__prioritized=True, **settings).learner
    learner.learn(1, 1e-3)
    # Both quantiles of the action taken are 0 and lie below both samples, and their levels add up to 1.
    assert learner.take_means()["loss"] == pytest.approx((first - 0.5 + second - 0.5) / 2)
    assert learner.gradient[-6:].tolist() == pytest.approx([0, 0, -0.25, -0.75, 0, 0])


def test_quantiles_learn_the_spread_of_a_noisy_reward():
    """With rewards far wider than Huber's bend, they near the normal distribution's quartiles, ±0.674 deviations."""
    settings = {"network__head": QUANTILES, "network__hidden": [], "algorithm__gamma": 0, "algorithm__batch_size": 256}
    agent = small_agent(game("Casino"), shaping=[{"type": "scale", "factor": 50}], replay__capacity=4000, **settings)
    advance(agent, actions=[3] * 3000).learner.learn(400, 0.2)
    quantiles = agent.learner.network(torch.zeros((1, 1), dtype=torch.int32))[0][0, 3]
    assert quantiles.tolist() == pytest.approx([-33.7, 33.7], abs=3)


def test_dueling_centres_each_quantile():
    outputs = (1, 0, 8, 0, 3, 3, 5, 10)
    settings = {"network__head": QUANTILES, "network__dueling": True, "algorithm__loss": "huber"}
    network = learner_with("torch", one_step(), 0, outputs, outputs, **settings).learner.network
    assert network(torch.zeros(1, 1))[0].tolist() == [[[2, 9], [9, 9], [4, 12]]]
    assert network.predict(torch.zeros(1, 1))[0].tolist() == [[5.5, 9, 8]]


MUNCHAUSEN = {"algorithm__munchausen": True, "algorithm__munchausen_tau": 2, "algorithm__munchausen_alpha": 0.5}
SOFT_VALUE = 2 * log(exp(1 / 2) + exp(3 / 2))  # of the next state's legal actions, 0 and 2


@on_both_learners
@pytest.mark.parametrize(
    ("env", "floor", "expected"),
    [
        (one_step(mask=(1, 1, 0)), -9, 1 + 0.5 * 2 * log(exp(1) / (exp(1 / 2) + exp(1))) + 0.9 * SOFT_VALUE),
        (one_step(), -1, 1 + 0.5 * -1 + 0.9 * SOFT_VALUE),
        (one_step(mask=(0, 1, 0), ending="terminated"), -9, 1),
    ],
    ids=["both masks", "clipped", "terminal"],
)
def test_the_munchausen_target(backend, env, floor, expected):
    agent = learner_with(backend, env, 1, (70, 0, 0), (1, 2, 3), algorithm__munchausen_floor=floor, **MUNCHAUSEN)
    if env["kwargs"]["ending"] == "terminated":
        agent.source.replay.ring.legal[1] = False
    assert target_of(agent) == pytest.approx(expected)


def test_a_soft_value_mixes_each_quantile():
    atoms, legal = torch.tensor([[[0.0, 4.0], [90.0, 90.0], [1.0, 3.0]]]), torch.tensor([[True, False, True]])
    actions = Fixed(ActionSpec(sizes=(3,), starts=(0,)))
    value = actions.soft_value(atoms, actions.log_policy(atoms.mean(dim=2), legal, 0.03), legal, 0.03)
    assert value[0].tolist() == pytest.approx([0.5 + 0.03 * log(2), 3.5 + 0.03 * log(2)])


@pytest.mark.parametrize("transposed", [False, True])
def test_a_noisy_layer(transposed):
    layer = Dense(2, 1, torch.Generator(), normalized=False, noisy=True, transposed=transposed)
    assert layer.weight_sigma.flatten().tolist() == pytest.approx([0.5 / 2**0.5] * 2)
    values = {"weight": [[1.0], [2.0]], "bias": [3.0], "weight_sigma": [[0.5], [0.25]], "bias_sigma": [10.0]}
    layer.load_state_dict({name: torch.tensor(value).view_as(getattr(layer, name)) for name, value in values.items()})
    inputs, noise = torch.tensor([[1.0, 4.0]]), torch.tensor([[2.0, -3.0, 0.5]])
    assert layer(inputs).item() == 12
    assert layer(inputs, noise).item() == (1 + 0.5 * 2 * 0.5) * 1 + (2 + 0.25 * -3 * 0.5) * 4 + 3 + 10 * 0.5


def test_noise_is_the_signed_root_of_a_normal_draw():
    first, again, later = np.zeros((3, 40_000), np.float32)
    for noise, number in ((first, 1), (again, 1), (later, 2)):
        draw_noise(noise, 7, number)
    normal = first * np.abs(first)
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.02)
    assert (first == again).all() and abs(np.corrcoef(first, later)[0, 1]) < 0.02


def test_the_noisy_loss_gives_each_pass_its_own_noise(monkeypatch):
    """Every sigma of a bias is 1 and the observation is 0 or multiplies 0, so noise adds straight to each value."""

    def fixed_noise(noise, *_):
        noise[:, 0] = [[0, 0, 2, 0], [0, 0, 9, 5], [0, 7, 7, -10]]

    monkeypatch.setattr("rlrun.learners.loaders.draw_noise", fixed_noise)
    learner = learner_with("torch", one_step(), 1, (4, 0, 3), (10, 40, 30), network__noisy=True).learner
    for network in (learner.network, learner.target_network):
        network.head.layer.weight_sigma.data.zero_()
        network.head.layer.bias_sigma.data.fill_(1)
    learner.learn(1, 1e-3)
    # Noise makes action 2 the choice, 8 against 4; the target values it at 20; the action taken is worth 2.
    assert learner.take_means() == pytest.approx({"loss": (1 + 0.9 * 20 - 2) ** 2, "mean_q": 2})
    assert learner.gradient[-3:].tolist() == pytest.approx([0, 2 * -17 * 2, 0])


def test_noise_explores_legal_actions_in_training_and_rests_in_evaluation():
    env = game("Counter", lengths=[1], mask=[1, 0, 1])
    agent = small_agent(env, network__noisy=True, algorithm__epsilon=0.0, env__num_envs=100)
    first, second = (advance(agent).source.envs.rollout.action.ravel().tolist() for _ in range(2))
    assert set(first) == {0, 2} and first != second
    run = rlrun.train({"env": game("AnySpace"), "network": {"noisy": True}, "train": {"steps": 5}}).run
    assert "epsilon: 0.0" in Path(run, "config.yaml").read_text()
    assert rlrun.load(run).q_values(5).tolist() == rlrun.load(run).q_values(5).tolist()


@on_both_learners
def test_importance_weights_scale_the_loss_and_errors_become_priorities(backend):
    env, settings = game("Counter", lengths=[2], rewards=[2, 6]), {"prioritized": True, "alpha": 1.0, "capacity": 8}
    agent = learner_with(backend, env, 2, (0, 0, 0), (0, 0, 0), replay=settings)
    agent.learner.learn(1, 0.0)
    assert agent.source.replay.ring.priorities[8:11] == pytest.approx([2, 6, 0], rel=1e-5)
    agent.learner.take_means()
    assert np.bincount(agent.source.replay.sample(1).slot).tolist() == [4, 12]
    agent.learner.learn(1, 0.0, 1.0)
    assert agent.learner.take_means()["loss"] == pytest.approx((4 * 2**2 + 12 * 6**2 / 3) / 16, rel=1e-5)


@pytest.mark.slow
def test_blind_cliffwalk_needs_half_the_updates_with_priorities():
    """The replay holds every sequence of actions, as in the paper, and learning ends at a squared error of 1e-3."""
    states = 9
    sequences = [[*(state % 2 for state in range(depth)), 1 - depth % 2] for depth in range(states)]
    counts = [2 ** (states - 1 - depth) for depth in range(states)]
    episodes = [sequence for sequence, count in zip(sequences, counts, strict=True) for _ in range(count)]
    episodes.append([state % 2 for state in range(states)])
    truth = np.zeros((states, 2))
    truth[range(states), np.arange(states) % 2] = 0.9 ** np.arange(states)[::-1]

    def updates_needed(seed, prioritized):
        replay = {"prioritized": prioritized, "capacity": 2000}
        algorithm = {"batch_size": 8, "target_sync_updates": 1, "double": False}
        agent = small_agent(
            game("BlindCliffwalk", states=states), seed=seed, replay=replay, algorithm=algorithm, network__hidden=[]
        )
        order = np.random.default_rng(seed).permutation(len(episodes))
        learner = advance(agent, actions=[action for index in order for action in episodes[index]]).learner
        while np.mean((learner.network.q_values(np.arange(states, dtype=np.int32)[:, None]) - truth) ** 2) > 1e-3:
            learner.learn(20, 0.01, 0.0)
            assert learner.updates < 100_000
        return learner.updates

    uniform, prioritized = (np.median([updates_needed(seed, flag) for seed in range(7)]) for flag in (False, True))
    print(f"median updates: uniform {uniform}, prioritized {prioritized}")
    assert prioritized <= uniform / 2


@pytest.mark.slow
def test_double_dqn_overestimates_less():
    def overestimate(seed, double):
        algorithm = {"double": double, "lr": 0.03, "epsilon": 1.0, "loss": "mse", "target_sync_updates": 50}
        agent = small_agent(game("Casino"), seed=seed, algorithm=algorithm, replay__capacity=3000)
        learner, values = advance(agent, 2000).learner, []
        for _ in range(100):
            learner.learn(50, 0.03)
            values.append(learner.network.q_values(np.zeros((1, 1), np.int32)).max())
        return np.mean(values[50:])

    plain, double = (np.mean([overestimate(seed, flag) for seed in range(10)]) for flag in (False, True))
    print(f"mean overestimate: DQN {plain:.2f}, Double DQN {double:.2f}")
    assert 0 < double < plain


@pytest.mark.parametrize(
    "setting", [{"network.head": QUANTILES}, {"network.noisy": True}, {"algorithm.munchausen": True}], ids=str
)
@on_both_learners
def test_each_variant_learns(backend, setting):
    result = rlrun.train(small_config(game("AnySpace"), algorithm__lr=0.02, backend=backend), setting)
    assert (result.backend, result.last_return) == (backend, 1)


@pytest.mark.parametrize(
    ("env", "setting", "lacked"),
    [
        (team("Eyes", "gymnasium-team"), {"network__mixer": "qmix"}, "images as QMIX's state"),
        (game("AnySpace", observation="frames"), {"network__torso": "impala"}, 'network.torso="impala"'),
    ],
)
def test_what_the_fused_learner_lacks_goes_to_torch_or_is_refused(env, setting, lacked):
    assert small_agent(env, **setting).learner.name == "torch"
    with pytest.raises(rlrun.ConfigError, match=f"backend: the fused learner does not take {lacked}"):
        small_agent(env, backend="fused", **setting)
