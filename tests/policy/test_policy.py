from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector.utils import concatenate, create_empty_array

import rlrun
from rlrun.policy.weights import policy_of
from tests.agents import small_agent
from tests.games import SPACES
from tests.policy.cases import observing, scoring
from tests.support import game, small_config


def test_a_policy_plays_from_its_weights_file_alone():
    run = rlrun.train("frozenlake", {"device": "cpu"}).run
    policy = rlrun.load(Path(run, "best.safetensors").rename("lake.safetensors"))
    env = gym.make("FrozenLake8x8-v1", is_slippery=False)
    obs, _ = env.reset(seed=0)
    policy.reset()
    for _ in range(14):
        obs, reward, *_ = env.step(policy.act(obs))
    assert reward == 1 and type(policy.act(0)) is int


def test_masks_and_the_environments_own_actions():
    policy = rlrun.load(rlrun.train(small_config(game("AnySpace"), algorithm__lr=0.02)).run)
    assert policy.q_values(20) == pytest.approx([-1, 0, 1], abs=0.25)
    assert [policy.act(20), policy.act(20, mask=[1, 1, 0]), policy.act(20, mask=np.array([1, 0, 0]), agent=0)] == [
        1,
        0,
        -1,
    ]
    for arguments, message in (((21,), "2 to 20"), ((20, [0, 0, 0]), "allows no action"), ((20, [1]), "3 actions")):
        with pytest.raises(ValueError, match=message):
            policy.act(*arguments)
    with pytest.raises(ValueError, match="no agent 1"):
        policy.act(20, agent=1)


def test_a_dict_observation_brings_its_own_mask():
    policy = rlrun.load(rlrun.train(small_config(game("InPlace", as_dict=True), train__steps=5)).run)
    assert [policy.act({"count": [0.0], "action_mask": np.arange(3) == only}) for only in range(3)] == [0, 1, 2]


def test_a_multi_discrete_mask_may_come_for_each_dimension():
    policy = rlrun.load(rlrun.train(small_config(game("AnySpace", action="multi"), train__steps=5)).run)
    assert (
        policy.act(2, mask=([0, 1], [1, 0, 0])).tolist() == policy.act(2, mask=[0, 0, 0, 1, 0, 0]).tolist() == [2, -1]
    )


@pytest.mark.parametrize("name", [name for name in SPACES if name != "text"])
def test_a_batch_gets_the_actions_of_its_observations(name):
    env = game("AnySpace", observation=name, action="multi")
    policy = policy_of(small_agent(env, network__branching=name == "box", backend="torch").learner.network)
    space = SPACES[name]
    space.seed(0)
    listed = [space.sample() for _ in range(6)]
    batch = concatenate(space, listed, create_empty_array(space, 6))
    expected = [policy.act(obs).tolist() for obs in listed]
    assert policy.act_batch(listed).tolist() == policy.act_batch(batch).tolist() == expected
    masks = [(np.arange(2) == at % 2, np.arange(3) == at % 3) for at in range(6)]
    assert policy.act_batch(batch, masks).tolist() == [[1 + at % 2, at % 3 - 1] for at in range(6)]


def test_a_batch_with_its_own_masks_of_a_team_and_of_logged_episodes():
    policy = policy_of(small_agent(game("InPlace", as_dict=True)).learner.network)
    assert policy.act_batch({"count": np.zeros((3, 1)), "action_mask": np.eye(3)[::-1]}).tolist() == [2, 1, 0]
    assert policy.act_batch([]).tolist() == []
    with pytest.raises(ValueError, match="1 observations and 2 entries of `masks`"):
        policy.act_batch([{"count": [0]}], np.ones((2, 3)))

    network, questions = observing("separate")
    for agent in (0, 1):
        observations, masks, choices = zip(*((q.stack[0], q.mask, q.choice) for q in questions[agent::2]), strict=True)
        assert policy_of(network).act_batch(observations, masks, agent=agent).tolist() == list(choices)

    states, lists, values, _ = zip(*scoring("padding scorer"), strict=True)
    best = [ids[own.argmax()] for ids, own in zip(lists, values, strict=True)]
    assert rlrun.load("weights.safetensors").act_batch(states, actions=lists).tolist() == best
    assert len(set(map(len, lists))) > 1


def test_a_policy_that_remembers_refuses_a_batch():
    with pytest.raises(ValueError, match=r"network\.frame_stack"):
        policy_of(small_agent(network__frame_stack=2).learner.network).act_batch(np.zeros((2, 4)))
