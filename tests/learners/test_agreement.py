"""The fused learner against the torch learner, and that against torch's own layers and optimizer."""

from copy import deepcopy
from itertools import product

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from rlrun.learners.feeds import Feed
from rlrun.learners.fused.learner import FusedLearner, beyond_fused
from rlrun.learners.learner import FLUSH_EVERY, UNDECIDED
from rlrun.learners.torch_learner import TorchLearner
from rlrun.networks.q_network import QNetwork
from tests.support import CARTPOLE, advance, build_parts, drawn, game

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


def both_learners(parts, network_options, algorithm_options, seed=1):
    network = QNetwork(replace(parts.config.network, **network_options), parts.task.spec, seed)
    if network.config.standardize and parts.task.spec.observation.kind == "vector":
        network.standardize_to(parts.replay.observations())
    algorithm = replace(parts.config.algorithm, **algorithm_options)
    learners = (
        FusedLearner(deepcopy(network), algorithm, parts.replay),
        TorchLearner(network, algorithm, Feed(parts.replay)),
    )
    for learner in learners:
        # Apart from each other and from their tidy starting values, so that no mix-up can hide.
        generator = torch.Generator().manual_seed(2)
        for weights in (learner.weights, learner.target_weights):
            weights += 0.3 * torch.randn(len(weights), generator=generator)
    return learners


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("replay", REPLAYS)
@pytest.mark.parametrize("hidden", [(), (16,), (19, 33, 7)])
def test_the_learners_agree_on_every_combination(task, replay, hidden):
    parts = advance(build_parts(TASKS[task], env__num_envs=2, algorithm__batch_size=24, **REPLAYS[replay]), 150)
    if beyond_fused(parts.learner.network, parts.config.algorithm):
        assert (replay, parts.task.spec.observation.kind, parts.learner.name) == ("stacked", "index", "torch")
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
            assert_agreement(parts.replay, *both_learners(parts, network_options, algorithm_options))
        except AssertionError:
            # Once in some thousand cases a ReLU's input is within rounding of 0, and the two round it apart.
            # A fault shows from other weights too.
            retried.append(case)
            assert_agreement(parts.replay, *both_learners(parts, network_options, algorithm_options, seed=2))
    assert len(retried) <= 2, retried


@pytest.mark.parametrize("task", ["vector", "masked index"])
@pytest.mark.parametrize("blas_limit", [0, 250_000, 10**6])
def test_wide_layers_agree_however_their_products_are_cut(task, blas_limit, monkeypatch):
    monkeypatch.setattr("rlrun.learners.fused.learner.small_product_limit", lambda: blas_limit)
    parts = advance(build_parts(TASKS[task], algorithm__batch_size=101), 300)
    fused, reference = both_learners(parts, {"hidden": (150, 131), "layer_norm": True}, {})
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
    parts = advance(build_parts(TASKS[task], env__num_envs=40), 5)
    steps, chosen = parts.lanes.rollout, []
    for learner in both_learners(parts, {"dueling": True, "layer_norm": True, "standardize": True}, {}):
        steps.action[0], steps.action[0, 3] = UNDECIDED, 0
        learner.deciding(steps)(0)
        chosen.append(steps.action[0].ravel().tolist())
    assert chosen[0] == chosen[1]
    assert min(chosen[0]) >= 0 and chosen[0][3] == 0


@pytest.mark.parametrize("which", [0, 1], ids=["fused", "torch"])
def test_an_update_is_the_textbook_one(which):
    parts = advance(build_parts(), 300)
    learner = both_learners(parts, {}, {"double": False, "grad_clip": 0.5, "target_sync_updates": 1000})[which]

    def as_sequential(network):
        linears = [torch.nn.Linear(*layer.weight.shape) for layer in network.layers]
        for linear, layer in zip(linears, network.layers, strict=True):
            linear.load_state_dict({"weight": layer.weight.T, "bias": layer.bias})
        return torch.nn.Sequential(linears[0], torch.nn.ReLU(), linears[1])

    online, target = as_sequential(learner.network), as_sequential(learner.target_network)
    optimizer = torch.optim.Adam(online.parameters(), lr=1e-2)
    for update in range(20):
        batch = drawn(parts.replay, update)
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
    learner = advance(build_parts(TASKS["index"], backend=backend), 3).learner
    unseen_state = slice(14 * 16, 15 * 16)
    learner.moments[0, unseen_state], learner.moments[1, unseen_state] = 1e-22, 1e-36
    learner.learn(FLUSH_EVERY, 1e-3)
    assert not learner.moments[:, unseen_state].any()
    assert learner.moments.any()
