from copy import deepcopy

import numpy as np
import pytest
import torch

import rlrun
from rlrun.learners.loaders import StaticBatchLoader
from rlrun.learners.torch_learner import TorchLearner
from rlrun.policy.weights import policy_of
from tests.agents import advance, small_agent
from tests.support import CARTPOLE, LAKE, game, small_config, weights_of
from tests.teams.games import NEVER, script, team

DRAGON = {"factory": "examples.dragon:Dragon", "api": "mappo", "team_reward": "mean", "num_envs": 2}
UNEVEN = script("pettingzoo", joins=[1, 0], dies=[4, NEVER], widths=[1, 3], counts=[4, 2])
EYES = team("Eyes", "gymnasium-team")


@pytest.mark.parametrize(("mixer", "share", "earns"), [("qmix", True, 8), ("qmix", False, 8), ("vdn", True, 7)])
def test_the_two_step_game(mixer, share, earns):
    config = {
        "device": "cpu",
        "env": team("TwoStep", "pettingzoo") | {"team_reward": "mean"},
        "network": {"mixer": mixer, "share": share, "hidden": [64]},
        "algorithm": {
            "epsilon": 1.0,
            "epsilon_repeat": 1,  # VDN's 7 holds where the second action does not depend on the first.
            "learning_starts": 2000,
            "batch_size": 256,
            "lr": 1e-3,
            "train_freq": 1,
            "target_sync_updates": 50,
            "loss": "mse",
        },
        "train": {"steps": 3000},
        "eval": {"every": 0, "episodes": 1},
    }
    result = rlrun.train(config, out="run")
    assert (result.updates, result.last_return) == (1000, earns)


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize(("mixer", "losses"), [("vdn", [(2 - 21) ** 2]), ("none", [(1 - 1) ** 2, (1 - 20) ** 2])])
def test_the_dead_add_nothing(backend, mixer, losses):
    """The first agent dies on the one step stored. Online values are 1, 1, 0 and the target's 20, 40, 30.

    The next mask is 1, 0, 1, so the second agent's next value is 20, and the team's target is 3 + 0.9 * 20.
    """
    settings = {"network__hidden": [], "network__mixer": mixer, "algorithm__loss": "mse", "backend": backend}
    learner = advance(small_agent(script("mappo", dies=[1, NEVER]), **settings), actions=[1]).learner
    for network, values in ((learner.network, (1, 1, 0)), (learner.target_network, (20, 40, 30))):
        network.head.layer.weight.data.zero_()
        network.head.layer.bias.data.copy_(torch.tensor(values))
    learner.learn(1, 1e-3)
    assert learner.take_means()["loss"] == pytest.approx(np.mean(losses))


def test_qmix_by_hand():
    """Width 1: Q = |w2| * elu(|w1| . q + b1) + b2, with b1 = 0.1 * state[0] and the rest fixed by biases."""
    mixer = small_agent(script("mappo"), network__mixer="qmix", network__mixer_width=1).learner.network.mixer
    for parameter in mixer.parameters():
        parameter.data.zero_()
    mixer.from_state.weight.data[0, 0] = 0.1
    for layer, bias in ((mixer.first_weight, [-2.0, 3.0]), (mixer.last_weight, [-0.5]), (mixer.last_bias, [7.0])):
        layer.bias.data.copy_(torch.tensor(bias))
    values, alive = torch.tensor([[1.0], [2.0], [50.0], [-1.0]]), torch.tensor([True, True, False, True])
    mixed = mixer(values, alive, None, torch.tensor([[10.0, 0], [20.0, 0]]))
    assert mixed.ravel().tolist() == pytest.approx([0.5 * 9 + 7, 0.5 * (np.exp(-1) - 1) + 7])


@pytest.mark.parametrize(("has_state", "mean"), [(True, [12, 0]), (False, [0.6, 3])])
def test_qmix_takes_the_global_state_or_else_the_joined_observations_of_the_living(has_state, mean):
    agent = small_agent(script("pettingzoo", state=has_state), network__mixer="qmix", network__standardize=True)
    advance(agent, 5).scaling.fit_before_first_update()
    assert agent.learner.target_network.mixer.standardizer.shift.tolist() == pytest.approx(mean)
    assert agent.learner.network.torso.standardizer.shift.tolist() == pytest.approx([18 / 7, 0, 0])


@pytest.mark.parametrize("env", [DRAGON, UNEVEN])
@pytest.mark.parametrize("mixer", ["none", "vdn"])
@pytest.mark.parametrize("prioritized", [False, True])
def test_the_fused_learner_agrees_with_torch(env, mixer, prioritized):
    settings = {
        "network": {"mixer": mixer, "last_action": True, "frame_stack": 2, "dueling": True, "standardize": True},
        "algorithm__n_step": 3,
        "replay__prioritized": prioritized,
    }
    both = [advance(small_agent(env, backend=backend, **settings), 100) for backend in ("auto", "torch")]
    for agent in both:
        agent.scaling.fit_before_first_update()
        agent.learner.learn(3, 1e-3, 0.5)
    fused, reference = (agent.learner for agent in both)
    assert fused.name == "fused" and fused.take_means() == pytest.approx(reference.take_means(), rel=1e-4)
    torch.testing.assert_close(fused.gradient, reference.gradient, rtol=1e-3, atol=1e-4)
    if prioritized:
        assert both[0].source.replay.ring.priorities == pytest.approx(both[1].source.replay.ring.priorities, rel=1e-3)


def test_separate_networks_learn_from_their_own_agent_alone():
    """The first agent is not there yet in the one step stored."""
    agent = advance(small_agent(UNEVEN, network__share=False), 1)
    before = agent.learner.network.arrays()
    agent.learner.learn(1, 1e-2)
    changed = {name for name, array in agent.learner.network.arrays().items() if (array != before[name]).any()}
    assert changed and all(name.startswith("members.1.") for name in changed)


@pytest.mark.slow
@pytest.mark.parametrize("env", [DRAGON, UNEVEN, EYES, CARTPOLE, LAKE])
@pytest.mark.parametrize("stack", [1, 3])
def test_the_replay_gives_the_rows_that_the_actor_saw(env, stack):
    agent = small_agent(env, network__last_action=True, network__frame_stack=stack, replay__capacity=24)
    ring, lanes, seen = agent.source.replay.ring, agent.source.envs.count, {}
    for t in range(70):
        seen.update(
            zip((ring.written * lanes + np.arange(lanes)) % 24, agent.source.actor.inputs[0].copy(), strict=True)
        )
        batch = advance(agent).source.replay.sample(t)
        assert all(np.array_equal(obs, seen[slot]) for slot, obs in zip(batch.slot, batch.obs, strict=True))


def test_a_row_ends_in_the_agents_id_and_last_action():
    batch = advance(small_agent(script("mappo"), network__last_action=True), actions=[[1, 2]]).source.replay.sample(0)
    assert batch.obs[0].tolist() == [[1, 1, 0, 0, 0, 0], [1, 0, 1, 0, 0, 0]]
    assert batch.next_obs[0].tolist() == [[2, 1, 0, 0, 1, 0], [2, 0, 1, 0, 0, 1]]


@pytest.mark.parametrize("env", [DRAGON | {"num_envs": 1}, UNEVEN, EYES, LAKE])
@pytest.mark.parametrize("share", [True, False])
def test_a_policy_acts_as_the_actor_did(env, share):
    settings = {"last_action": True, "frame_stack": 2, "share": share or env is LAKE}
    agent = small_agent(env, network=settings, algorithm__epsilon=0, backend="torch")
    policy, rollout, members = (
        policy_of(agent.learner.network),
        agent.source.envs.rollout,
        agent.source.task.spec.members,
    )
    for _ in range(40):
        values, chosen = agent.learner.network.q_values(agent.source.actor.inputs[0, 0]), {}
        for index, member in enumerate(members):
            if rollout.alive is None or rollout.alive[0, 0, index]:
                obs, mask = member.observation.decode(rollout.obs[0, 0, index]), rollout.legal
                assert policy.q_values(obs, agent=index) == pytest.approx(
                    values[index, : member.action.count], abs=1e-5
                )
                chosen[index] = policy.act(obs, None if mask is None else mask[0, 0, index], agent=member.name)
        advance(agent)
        assert chosen == {index: members[index].action.decode(rollout.action[0, 0, index]) for index in chosen}
        if rollout.episode_end[0, 0]:
            policy.reset()


def test_a_teams_policy_needs_the_agent():
    policy = policy_of(small_agent(UNEVEN).learner.network)
    for index in (None, 2, "c"):
        with pytest.raises(ValueError, match=r"one of \['a', 'b'\]"):
            policy.act(np.zeros(1), agent=index)


VARIANTS = {
    "vdn": (DRAGON, {"mixer": "vdn", "last_action": True}),
    "qmix": (DRAGON, {"mixer": "qmix", "standardize": True, "frame_stack": 2}),
    "separate, noisy quantiles": (UNEVEN, {"share": False, "noisy": True, "head": {"type": "quantile"}}),
    "qmix on images": (EYES, {"mixer": "qmix", "standardize": True, "last_action": True}),
    "foraging": ({"id": "Foraging-5x5-2p-1f-v3", "api": "gymnasium-team"}, {"mixer": "vdn"}),
    "one agent's last action": (game("Blink", observation="index"), {"last_action": True}),
}


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_resumed_team_ends_with_the_same_bits(variant):
    env, network = VARIANTS[variant]
    config = small_config(env, network=network, algorithm__n_step=2, replay__prioritized=True, train__steps=300)
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 158}, "parted")
    assert rlrun.resume("parted", {"train.steps": 300}).exact_resume
    assert weights_of("parted") == weights_of("whole")


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_team_fits_the_device_path(variant, monkeypatch):
    env, network = VARIANTS[variant]
    agent = advance(small_agent(env, network=network, backend="torch"), 50)

    def twin(device):
        network = deepcopy(agent.learner.network).to(device)
        loader = StaticBatchLoader(agent.source.replay, torch.device(device), True, network.noise_width)
        return TorchLearner(network, agent.config.algorithm, agent.learner.loss, loader)

    static, on_meta = twin("cpu"), twin("meta")
    for learner in (agent.learner, static):
        learner.learn(3, 1e-2)
    assert torch.equal(static.weights, agent.learner.weights)
    monkeypatch.setattr(on_meta, "_adam_step", lambda *_: None)
    on_meta.learn(1, 1e-2)  # would raise if it read a value back
