"""Targets worked by hand, through a real environment, the replay and each learner. gamma is 0.9."""

import numpy as np
import pytest
import torch

from rlrun.learners.loss import gap_weights
from rlrun.training.builder import selector_for
from tests.agents import advance, greedy_actions, small_agent
from tests.support import game


@pytest.fixture(params=["fused", "torch"])
def backend(request):
    return request.param


def learner_with(backend, env, steps, online=(10, 0, 0), target=(10, 0, 0), **overrides):
    """Both networks give these values in every state, and the replay holds action 1 from the first state alone."""
    settings = {"network__hidden": [], "algorithm__loss": "mse", "algorithm__grad_clip": None} | overrides
    agent = advance(small_agent(env, backend=backend, **settings), actions=[1] * steps)
    for network, values in ((agent.learner.network, online), (agent.learner.target_network, target)):
        network.head.layer.weight.data.zero_()
        network.head.layer.bias.data.copy_(torch.tensor(values))
    return agent


def target_of(agent):
    """The squared error's slope in the taken action's bias is 2 (Q - target)."""
    q_taken = agent.learner.network.head.layer.bias[1].item()
    agent.learner.learn(1, 1e-3)
    assert agent.learner.gradient.isfinite().all()
    return q_taken - agent.learner.gradient[-2].item() / 2


@pytest.mark.parametrize(("ending", "expected"), [("truncated", 10), ("terminated", 1), ("both", 1)])
def test_only_truncation_bootstraps(backend, ending, expected):
    agent = learner_with(backend, game("Counter", lengths=[1], ending=ending), steps=1)
    assert target_of(agent) == pytest.approx(expected)


@pytest.mark.parametrize(("ending", "first", "second"), [("truncated", 10.9, 11), ("terminated", 2.8, 2)])
def test_an_n_step_window_ends_with_the_episode(backend, ending, first, second):
    agent = learner_with(backend, game("Counter", lengths=[2], rewards=[1, 2], ending=ending), 2, algorithm__n_step=3)
    batch = agent.source.replay.sample(0)
    assert set(batch.slot) == {0, 1}
    assert target_of(agent) == pytest.approx(np.where(batch.slot == 0, first, second).mean())


@pytest.mark.parametrize(("double", "expected"), [(True, 10), (False, 28)])
def test_the_next_mask_limits_the_target(backend, double, expected):
    env = game("Counter", lengths=[1], ending="truncated", mask=[1, 1, 1], final_mask=[1, 0, 1])
    agent = learner_with(backend, env, 1, online=(4, 5, 3), target=(10, 40, 30), algorithm__double=double)
    assert target_of(agent) == pytest.approx(expected)


def test_a_terminal_step_needs_no_legal_action(backend):
    agent = learner_with(backend, game("Counter", lengths=[1], mask=[1, 1, 1], final_mask=[0, 0, 0]), steps=1)
    agent.source.replay.ring.legal[1] = False
    assert target_of(agent) == pytest.approx(1)


@pytest.mark.parametrize(
    ("kind", "reward", "loss", "slope"), [("huber", 0.5, 0.125, -0.5), ("huber", 3, 2.5, -1), ("mse", 3, 9, -6)]
)
def test_losses(backend, kind, reward, loss, slope):
    learner = learner_with(backend, game("Counter", lengths=[1], rewards=[reward]), 1, algorithm__loss=kind).learner
    learner.learn(1, 1e-3)
    assert learner.take_means() == pytest.approx({"loss": loss, "mean_q": 0})
    assert learner.gradient[-2].item() == pytest.approx(slope)


def test_dueling_centres_over_all_actions_and_acts_on_legal_ones(backend):
    outputs = (1, 8, 3, 5)  # the advantages, then the value
    agent = learner_with(backend, game("Counter", mask=[1, 0, 1]), 0, outputs, outputs, network__dueling=True)
    rollout = agent.source.envs.rollout
    assert agent.learner.network.q_values(rollout.obs[0, 0]).tolist() == [[2, 9, 4]]
    assert greedy_actions(selector_for(agent.learner), agent) == [2]


def test_adam_and_polyak_by_hand(backend):
    """Adam's first step is lr against the gradient's sign: 0 goes to 0.5. The target moves a quarter from 4."""
    overrides = {"algorithm__target_tau": 0.25, "algorithm__target_sync_updates": 1}
    learner = learner_with(backend, game("Counter", lengths=[1]), 1, (0, 0, 0), (0, 4, 0), **overrides).learner
    learner.learn(1, 0.5)
    assert learner.weights[-3:].tolist() == pytest.approx([0, 0.5, 0])
    assert learner.target_weights[-3:].tolist() == pytest.approx([0, 3.125, 0])


def test_weight_decay_by_hand(backend):
    """Each weight keeps 1 - 0.5 * 0.2 of itself, and Adam then moves the taken action's by lr towards the reward."""
    env = game("Counter", lengths=[1], rewards=[9])
    learner = learner_with(backend, env, 1, (10, 2, 0), algorithm__weight_decay=0.2).learner
    learner.learn(1, 0.5)
    assert learner.weights[-3:].tolist() == pytest.approx([9, 2.3, 0])


def test_gap_weights_by_hand():
    assert gap_weights(torch.tensor([0.0, 10, 20]), torch.tensor([10.0])).tolist() == [1, 1, 1 / 8]
