"""Which sequences the replay gives, and their targets. Gamma is 0.9."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from rlrun.learners.sequence_loss import priorities, returns
from tests.agents import advance, small_agent
from tests.support import game
from tests.teams.games import NEVER, script

GRU = {"memory": "gru", "memory_size": 5}


def returns_of(rewards, next_values, trace, terminates=False, n_step=None):
    count = len(rewards)
    discount, traces = [0.9] * (count - 1) + [0.9 * (not terminates)], [trace] * (count - 1) + [0]
    fields = (torch.tensor(field).float()[:, None] for field in (rewards, discount, traces))
    return returns(*fields, torch.tensor(next_values).float().view(-1, 1, 1), n_step).flatten().tolist()


def test_lambda_returns_by_hand():
    assert returns_of([1, 2], [10, 20], 0.5) == pytest.approx([14.5, 20])
    assert returns_of([1, 2], [10, 20], 0.5, terminates=True) == pytest.approx([6.4, 2])


def test_lambda_0_is_one_step_and_lambda_1_sums_to_the_end():
    steps = ([1, 2, 3], [10, 20, 30])
    assert returns_of(*steps, 0) == pytest.approx([10, 20, 30])
    assert returns_of(*steps, 1) == pytest.approx([1 + 1.8 + 2.43 + 0.729 * 30, 2 + 2.7 + 0.81 * 30, 30])
    assert returns_of([1, 2, 3], [10, 0, 30], 1, n_step=2) == pytest.approx([2.8, 29, 30])


def test_a_sequences_priority_by_hand():
    errors, is_learned = torch.tensor([1.0, -3, 99]).view(3, 1, 1), torch.tensor([True, True, False]).view(3, 1, 1)
    assert priorities(errors, is_learned).item() == pytest.approx(0.9 * 3 + 0.1 * 2)


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize(("ending", "targets"), [("truncated", [14.5, 20]), ("terminated", [6.4, 2])])
def test_a_learner_takes_the_lambda_returns(backend, ending, targets):
    """The observation counts the steps. The target network values it at 10 times that, and the online one at 0."""
    env = game("Counter", lengths=[2], rewards=[1, 2], ending=ending)
    algorithm = {"td_lambda": 0.5, "double": False, "loss": "mse"}
    learner = advance(small_agent(env, backend=backend, network__hidden=[], algorithm=algorithm), 6).learner
    learner.weights.zero_(), learner.target_weights.zero_()
    learner.target_network.head.layer.weight.data[:] = 10
    learner.learn(1, 0.0)
    assert learner.take_means()["loss"] == pytest.approx(np.mean(np.square(targets)))


@pytest.mark.parametrize("burn_in", [0, 3])
@pytest.mark.parametrize("prioritized", [False, True])
def test_sequences_stay_in_their_episode_and_cover_the_stored_steps(burn_in, prioritized):
    env, algorithm = game("Counter", lengths=[23, 2, 7]) | {"num_envs": 3}, {"sequence_length": 4, "burn_in": burn_in}
    replay = {"capacity": 3 * 41, "prioritized": prioritized}
    agent = small_agent(env, network=GRU, algorithm=algorithm | {"batch_size": 400}, replay=replay)
    for _ in range(25):
        ring, batch = advance(agent, 7).source.replay.ring, agent.source.replay.sample(0)
        counts, is_learned = batch.obs[:, 0, 0], batch.is_learned[:, 0]
        is_step = batch.next_row != np.arange(len(counts))
        assert (counts[batch.next_row] == counts + is_step).all()
        begins_episode = counts[:400] == 0
        assert (batch.burn_in == burn_in * ~begins_episode).all()
        assert (batch.carry.any(axis=(1, 2)) == ~begins_episode).all()
        # Only the oldest steps, whose sequence has lost its start, are out of reach.
        missed = np.setdiff1d(np.flatnonzero(ring.starts), batch.frame_indices[is_learned, 0])
        assert ((missed // 3 - ring.written[missed % 3]) % 41 <= 2 + 4 + burn_in).all()
    assert len(agent.source.replay.sequences.carries) == 3 * 11


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_padding_changes_neither_loss_nor_gradient(backend):
    def update(length):
        env, algorithm = game("Counter", lengths=[3]), {"sequence_length": length, "td_lambda": 0.7}
        learner = advance(small_agent(env, backend=backend, network=GRU, algorithm=algorithm), 30).learner
        learner.learn(1, 1e-3)
        return learner.take_means()["loss"], learner.gradient

    (loss, gradient), (padded_loss, padded_gradient) = update(3), update(20)
    assert padded_loss == pytest.approx(loss, rel=1e-5) and gradient.any()
    torch.testing.assert_close(padded_gradient, gradient, atol=1e-8, rtol=1e-3)


def test_no_gradient_reaches_the_burn_in():
    algorithm = {"sequence_length": 4, "burn_in": 2, "batch_size": 30}
    env = game("Counter", lengths=[20])
    learner = advance(small_agent(env, backend="torch", network=GRU, algorithm=algorithm), 60).learner
    learner.loader.load(0, 0.0, 1.0)
    batch = learner.loader.batch()
    obs = batch.obs.clone().requires_grad_()
    learner.loss(learner.network, learner.target_network, batch._replace(obs=obs)).loss.backward()
    has_gradient = obs.grad.any(dim=1).view(7, 30)[:2].any(dim=0)
    assert has_gradient.tolist() == (batch.burn_in == 0).tolist() and 0 < has_gradient.sum() < 30


TASKS = {
    "one agent": ({"id": "CartPole-v1"}, {}),
    "vector form": ({"id": "CartPole-v1", "stepping": "native"}, {}),
    "masks and a stack": ({"id": "Taxi-v4", "max_episode_steps": 11}, {"frame_stack": 2}),
    "a team": (script("pettingzoo", joins=[2, 0], dies=[7, NEVER], cut=[12, 12]), {"mixer": "qmix"}),
    "separate learners": (script("pettingzoo", joins=[2, 0], dies=[7, NEVER], cut=[12, 12]), {"share": False}),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("backend", "epsilon"), [("fused", 0.0), ("fused", 1.0), ("torch", 1.0)])
def test_the_learner_gives_a_stored_sequence_the_values_that_the_actor_had(task, backend, epsilon):
    env, network = TASKS[task]
    algorithm = {"sequence_length": 4, "burn_in": 1, "epsilon": epsilon, "batch_size": 40}
    agent = small_agent(env | {"num_envs": 2}, backend=backend, network=GRU | network, algorithm=algorithm)
    actor, replay, online = agent.source.actor, agent.source.replay, agent.learner.network
    select, acted = actor.select_actions, {}

    def recording(request):
        carry = torch.from_numpy(request.carry).flatten(0, 1)
        values = online.step(request.inputs.reshape(len(carry), -1), carry)[0].reshape(2, online.task.agents, -1)
        acted.update({written * 2 + lane: values[lane] for lane, written in enumerate(replay.ring.written)})
        select(request)

    actor.select_actions = recording
    advance(agent, 70)
    reference = small_agent(env | {"num_envs": 2}, backend="torch", network=GRU | network, algorithm=algorithm)
    loader = type(reference.learner.loader)(replay)
    loader.load(0, 0.0, 1.0)
    batch = deepcopy(replay.sample(0))
    found = (
        reference.learner.loss.evaluate(online, loader.batch()).atoms().detach().view(*batch.obs.shape[:2], -1).numpy()
    )
    steps = np.flatnonzero(batch.next_row != np.arange(len(found)))
    assert batch.carry.any() and len(steps) > 80
    np.testing.assert_allclose(
        found[steps], [acted[slot] for slot in batch.frame_indices[steps, -1]], atol=1e-7, rtol=1e-4
    )
