from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rlrun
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
