import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import rlrun
from rlrun import ConfigError, RunError
from tests import games
from tests.actions.controls import controls
from tests.agents import advance, small_agent, stored
from tests.support import CARTPOLE, LAKE, game, small_config


def test_lanes_that_end_at_different_times_store_true_next_observations():
    agent = advance(small_agent(game("Counter", lengths=[2, 3]), env__num_envs=2), 12)
    ring, (slots, following) = agent.source.replay.ring, stored(agent)
    assert len(slots) == 24 and agent.counters.episodes == 6 + 4
    np.testing.assert_array_equal(ring.obs[following], ring.obs[slots] + 1)


@pytest.mark.parametrize("as_dict", [False, True])
def test_what_an_environment_changes_in_place_is_copied(as_dict):
    agent = advance(small_agent(game("InPlace", as_dict=as_dict)), 2)
    ring, (slots, following) = agent.source.replay.ring, stored(agent)
    assert list(zip(ring.obs[slots].flat, ring.obs[following].flat, strict=True)) == [(0, 1), (1, 2)]
    assert ring.legal[following, 0].tolist() == [[0, 1, 0], [0, 0, 1]]
    assert ring.action[slots, 0].tolist() == [0, 1]


def test_discrete_spaces_with_a_start():
    games.AnySpace.seen.clear()
    observation = advance(small_agent(game("AnySpace")), actions=[0, 1, 2]).source.task.spec.observation
    assert games.AnySpace.seen == [-1, 0, 1]
    row = np.zeros(1, np.int32)
    observation.writer()(20, row)
    assert row[0] == 18
    for outside in (21, 1, 2.5, float("nan"), None):
        with pytest.raises(ValueError, match="holds the whole numbers 2 to 20"):
            observation.writer()(outside, row)


def test_choices_are_one_hot_beside_measures():
    observation, row = (
        small_agent(game("AnySpace", observation="tuple")).source.task.spec.observation,
        np.ones(5, np.float32),
    )
    observation.writer()((2, np.array([0.25, 0.5])), row)
    assert row.tolist() == [0, 1, 0, 0.25, 0.5]


@pytest.mark.parametrize("name", sorted(games.SPACES.keys() - {"text"}))
def test_every_observation_space_survives_encoding_and_trains(name):
    config = small_config(
        game("AnySpace", observation=name, action="multi"),
        algorithm__lr=0.02,
        algorithm__train_freq=1,
        train__steps=500,
    )
    result = rlrun.train(config, out="run")
    assert result.backend == "fused"
    policy, obs = rlrun.load("run", last=True), games.SPACES[name].sample()
    assert policy.act(obs).tolist() == [2, 1]
    observation = policy.network.task.observation
    row = np.zeros(observation.width, observation.dtype)
    observation.writer()(obs, row)
    decoded, space = observation.decode(row), games.SPACES[name]
    assert space.contains(decoded)
    assert data_equivalence(gym.spaces.flatten(space, decoded), gym.spaces.flatten(space, obs))


def test_blackjack_learns_to_hit_low_and_stick_high():
    rlrun.train(
        small_config({"id": "Blackjack-v1"}, train__steps=8000, algorithm__batch_size=64, replay__capacity=20000),
        out="run",
    )
    policy = rlrun.load("run", last=True)
    assert (policy.act((9, 10, 0)), policy.act((20, 10, 0))) == (1, 0)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (controls("unbounded"), "env.factory: the action.* is an unbounded Box"),
        ({"id": "CartPol-v1"}, "env.id: .*Did you mean: `CartPole`"),
        ({"id": "Taxi-v3"}, "env.id: .*Taxi-v4"),
        ({"id": "no_such_package:Thing-v0"}, "env.id: No module named"),
        ({**LAKE, "kwargs": {"slippery": False}}, "env.kwargs: .*unexpected keyword argument 'slippery'"),
        ({**LAKE, "kwargs": {"map_name": None}}, "every copy of the environment draws another map"),
        ({"factory": "nowhere:make"}, "env.factory: cannot import nowhere"),
        ({"factory": "tests.games:nothing"}, "env.factory: tests.games has no function or class named nothing"),
        ({"factory": "tests.games:row_potential", "kwargs": {"cell": 1}}, "returned int, not a gymnasium.Env"),
        (game("Counter", colour=1), "env.kwargs: the arguments do not fit Counter"),
        (game("AnySpace", observation="text"), "cannot observe a Text"),
        ({**game("Counter"), "limit_is_truncation": True}, "set env.max_episode_steps"),
        ({**CARTPOLE, "wrappers": ["gymnasium.wrappers:TimeLimit"]}, r"env.wrappers\[0\]: the arguments do not fit"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_the_run_starts(env, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        rlrun.train(small_config(env))
    assert not list(tmp_path.iterdir())


def test_a_wrapper_takes_arguments():
    wrapper = {"type": "gymnasium.wrappers:DiscretizeAction", "kwargs": {"bins": 5}}
    assert advance(small_agent({"id": "Pendulum-v1", "wrappers": [wrapper]}), 3).source.task.spec.action.count == 5


@pytest.mark.parametrize(("length", "is_terminal"), [(3, False), (2, True)])
def test_limit_is_truncation_corrects_the_limit_alone(length, is_terminal):
    env = {**game("Counter", lengths=[length]), "max_episode_steps": 3, "limit_is_truncation": True}
    agent = advance(small_agent(env), length)
    assert (agent.counters.episodes, agent.source.replay.ring.terminal.any()) == (1, is_terminal)


def test_max_episode_steps_replaces_the_registered_limit():
    agent = advance(small_agent({**LAKE, "max_episode_steps": 300}), actions=[0] * 299)
    assert (agent.counters.episodes, advance(agent, actions=[0]).counters.episodes) == (0, 1)


def test_a_live_agent_needs_a_legal_action():
    with pytest.raises(RunError, match="lane 0: agent 0 has no legal action"):
        advance(small_agent(game("DeadEnd", mask=[1, 1, 1])), 2)
    with pytest.raises(RunError, match=r"lane 0, step 3 .*agent 0 has no legal action where it was truncated"):
        advance(small_agent(game("Counter", ending="truncated", mask=[1, 1, 1], final_mask=[0, 0, 0])), 3)


def test_a_mask_of_the_wrong_size_is_named():
    with pytest.raises(RunError, match=r"mask has shape \(1,\), and there are 3 actions"):
        small_agent(game("Counter", mask=[1]))
