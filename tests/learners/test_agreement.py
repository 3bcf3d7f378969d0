"""The fused learner against the torch learner, and that against torch's own layers and optimizer."""

from copy import deepcopy
from itertools import product

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from rlrun.config.schema import setting_keys
from rlrun.learners.fused import support
from rlrun.learners.learner import FLUSH_EVERY
from rlrun.training.builder import build_learner, selector_for
from tests.support import CARTPOLE, advance, game, greedy_actions, small_agent

TASKS = {
    "vector": CARTPOLE,
    "index": {"id": "FrozenLake-v1"},
    "masked index": {"id": "Taxi-v4", "max_episode_steps": 20},
    "masked vector": game("Counter", lengths=[7], ending="truncated", mask=[1, 0, 1]),
}

REPLAYS = {
    "one step": {},
    "three steps": {"algorithm__n_step": 3},
    "prioritized": {"replay__prioritized": True},
    "stacked": {"network__frame_stack": 3, "algorithm__n_step": 2, "replay__prioritized": True},
}


def both_learners(agent, network_options, algorithm_options, seed=1):
    config, source = agent.config, agent.source
    network, algorithm = replace(config.network, **network_options), replace(config.algorithm, **algorithm_options)
    config = replace(config, seed=seed, network=network, algorithm=algorithm)
    learners = [
        build_learner(replace(config, backend=name), source.task.spec, source.replay, print)
        for name in ("fused", "torch")
    ]
    for learner in learners:
        if network.standardize and source.task.spec.observation.kind == "vector":
            for own in (learner.network, learner.target_network):
                own.fit_scaling(source.replay.stored_steps())
        # The two networks move apart from each other and from their starting values, so that no mix-up can hide.
        generator = torch.Generator().manual_seed(2)
        for weights in (learner.weights, learner.target_weights):
            weights += 0.3 * torch.randn(len(weights), generator=generator)
    return learners


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("replay", REPLAYS)
@pytest.mark.parametrize("hidden", [(), (16,), (19, 33, 7)])
def test_the_learners_agree_on_every_combination(task, replay, hidden):
    agent = advance(small_agent(TASKS[task], env__num_envs=2, algorithm__batch_size=24, **REPLAYS[replay]), 150)
    if support.unsupported(agent.config, agent.source.task.spec):
        assert (replay, agent.source.task.spec.observation.kind, agent.learner.name) == ("stacked", "index", "torch")
        return
    flags, retried = (False, True), []
    for case in product(
        flags, flags, flags if "vector" in task else [False], flags, ("huber", "mse"), (None, 0.05), (1.0, 0.3)
    ):
        network_options = dict(zip(("dueling", "layer_norm", "standardize"), case[:3], strict=True), hidden=hidden)
        algorithm_options = dict(zip(("double", "loss", "grad_clip", "target_tau"), case[3:], strict=True))
        # At the default epsilon, Adam turns the rounding in a gradient of 0 into a whole step.
        algorithm_options |= {"adam_eps": 1e-4, "target_sync_updates": 3}
        try:
            assert_agreement(agent.source.replay, *both_learners(agent, network_options, algorithm_options))
        except AssertionError:
            # Once in some thousand cases a ReLU's input is within rounding of 0, and the two round it apart.
            # A fault shows from other weights too.
            retried.append(case)
            assert_agreement(agent.source.replay, *both_learners(agent, network_options, algorithm_options, seed=2))
    assert len(retried) <= 2, retried


@pytest.mark.parametrize("task", ["vector", "masked index"])
@pytest.mark.parametrize("blas_limit", [0, 250_000, 10**6])
def test_wide_layers_agree_however_their_products_are_cut(task, blas_limit, monkeypatch):
    monkeypatch.setattr("rlrun.learners.fused.learner.small_product_limit", lambda: blas_limit)
    agent = advance(small_agent(TASKS[task], algorithm__batch_size=101), 300)
    fused, reference = both_learners(agent, {"hidden": (150, 131), "layer_norm": True}, {})
    for learner in (fused, reference):
        learner.learn(1, 1e-3)
    assert (fused.gradient - reference.gradient).abs().max() <= 1e-5 * reference.gradient.abs().max()


def assert_agreement(replay, fused, reference):
    start, tree = reference.weights.clone(), replay.ring.priorities

    def update_both():
        """On the same batch, which under priorities takes the same tree."""
        before = deepcopy(tree)
        fused.learn(1, 1e-3, 0.7)
        if tree is not None:
            after_fused, tree[:] = tree.copy(), before
        reference.learn(1, 1e-3, 0.7)
        if tree is not None:
            leaves = slice(len(tree) // 2, None)
            assert not np.array_equal(tree, before)
            np.testing.assert_allclose(
                after_fused[leaves] ** (1 / 0.6), tree[leaves] ** (1 / 0.6), rtol=1e-4, atol=1e-3
            )

    update_both()
    assert (fused.gradient - reference.gradient).abs().max() <= 1e-5 * reference.gradient.abs().max()
    for _ in range(19):
        update_both()
    assert (reference.weights - start).abs().max() > 5e-3
    assert (fused.weights - reference.weights).abs().max() < 2e-5
    assert (fused.target_weights - reference.target_weights).abs().max() < 2e-5
    assert fused.take_means() == pytest.approx(reference.take_means(), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("task", TASKS)
def test_the_learners_choose_the_same_actions(task):
    agent = advance(small_agent(TASKS[task], env__num_envs=40), 5)
    learners = both_learners(agent, {"dueling": True, "layer_norm": True, "standardize": True}, {})
    fused, reference = (greedy_actions(selector_for(learner), agent) for learner in learners)
    assert fused == reference
    assert [lane for lane, action in enumerate(fused) if action < 0] == [3]


def test_the_fused_learners_list_mentions_every_setting_once():
    tables = (support.IMPLEMENTED, support.UNRELATED, support.DEFAULT_ONLY)
    assert sorted(key for table in tables for key in support.keys_in(table)) == sorted(setting_keys())


def test_a_setting_that_the_list_lacks_goes_to_the_torch_learner(monkeypatch):
    assert small_agent(algorithm__weight_decay=0.1).learner.name == "fused"
    monkeypatch.setitem(support.IMPLEMENTED, "algorithm", support.IMPLEMENTED["algorithm"].replace("weight_decay", ""))
    assert small_agent(algorithm__weight_decay=0.1).learner.name == "torch"


@pytest.mark.parametrize("which", [0, 1], ids=["fused", "torch"])
def test_an_update_is_the_textbook_one(which):
    agent = advance(small_agent(), 300)
    learner = both_learners(agent, {}, {"double": False, "grad_clip": 0.5, "target_sync_updates": 1000})[which]

    def as_sequential(network):
        layers = [*network.torso.layers, network.head.layer]
        linears = [torch.nn.Linear(*layer.weight.shape) for layer in layers]
        for linear, layer in zip(linears, layers, strict=True):
            linear.load_state_dict({"weight": layer.weight.T, "bias": layer.bias})
        return torch.nn.Sequential(linears[0], torch.nn.ReLU(), linears[1])

    online, target = as_sequential(learner.network), as_sequential(learner.target_network)
    optimizer = torch.optim.Adam(online.parameters(), lr=1e-2)
    for update in range(20):
        batch = agent.source.replay.sample(update)
        fields = (batch.obs, batch.action, batch.reward, batch.discount, batch.next_obs)
        obs, action, reward, discount, next_obs = (torch.tensor(array[:, 0]) for array in fields)
        goal = reward + discount * target(next_obs).max(dim=1).values.detach()
        optimizer.zero_grad()
        torch.nn.functional.smooth_l1_loss(online(obs)[range(len(obs)), action], goal).backward()
        torch.nn.utils.clip_grad_norm_(online.parameters(), 0.5)
        optimizer.step()
    learner.learn(20, 1e-2)
    np.testing.assert_allclose(learner.network.q_values(obs.numpy()), online(obs).detach(), atol=1e-5)


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_decayed_moments_are_flushed_before_they_turn_denormal(backend):
    learner = advance(small_agent(TASKS["index"], backend=backend), 3).learner
    unseen_state = slice(14 * 16, 15 * 16)
    learner.moments[0, unseen_state], learner.moments[1, unseen_state] = 1e-22, 1e-36
    learner.learn(FLUSH_EVERY, 1e-3)
    assert not learner.moments[:, unseen_state].any()
    assert learner.moments.any()
