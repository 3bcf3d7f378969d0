"""`table` and `native` lanes against Gymnasium's own environments."""

from collections import Counter, defaultdict

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import chi2, chi2_contingency

import rlrun
from tests.agents import advance, small_agent, stored
from tests.support import CARTPOLE, LAKE, slow, small_config

TABLES = [
    ("FrozenLake-v1", {}),
    ("FrozenLake-v1", {"success_rate": 0.7, "reward_schedule": [5, -2, -1]}),
    ("CliffWalking-v1", {"is_slippery": True}),
    ("Taxi-v4", {"is_rainy": True}),
]


def transitions(agent):
    ring, (slots, following) = agent.source.replay.ring, stored(agent)
    columns = (ring.obs[slots], ring.action[slots], ring.obs[following], ring.reward[slots], ring.terminal[slots])
    return zip(*(column.ravel().tolist() for column in columns), strict=True)


@pytest.mark.parametrize(("name", "kwargs"), [TABLES[0], *(slow(*table) for table in TABLES[1:])])
def test_a_table_steps_with_gymnasiums_distribution(name, kwargs):
    env = {"id": name, "kwargs": kwargs, "stepping": "table", "num_envs": 200, "max_episode_steps": 30}
    agent = advance(small_agent(env, replay__capacity=100_000, algorithm__epsilon=1.0), 150)
    world, ours, theirs = gym.make(name, **kwargs).unwrapped, defaultdict(Counter), defaultdict(Counter)
    world.reset(seed=0)
    for state, action, *outcome in transitions(agent):
        world.s = state
        ours[state, action][tuple(outcome)] += 1
        theirs[state, action][world.step(action)[:3]] += 1
        assert tuple(outcome) in {row[1:] for row in world.P[state][action]}
    tests = [
        chi2_contingency(
            [[counts[move][outcome] for outcome in ours[move] | theirs[move]] for counts in (ours, theirs)], False
        )
        for move in ours
        if ours[move].total() >= 15
    ]
    assert len(tests) >= 30
    assert chi2.sf(sum(test.statistic for test in tests), sum(test.dof for test in tests)) > 0.001


def test_a_table_starts_masks_and_truncates_as_taxi_does():
    env = {"id": "Taxi-v4", "stepping": "table", "num_envs": 3000, "max_episode_steps": 2}
    agent, world = advance(small_agent(env, replay__capacity=30_000), 4), gym.make("Taxi-v4").unwrapped
    ring, (slots, following) = agent.source.replay.ring, stored(agent)
    starts = np.bincount(ring.obs.reshape(-1, 3000)[[0, 3, 6]].ravel(), minlength=500)
    np.testing.assert_array_equal(starts > 0, world.initial_state_distrib > 0)
    assert chi2.sf(((starts[starts > 0] - 30) ** 2 / 30).sum(), 299) > 0.001
    assert (agent.counters.episodes, ring.terminal.any()) == (6000, False)
    masks = np.array([world.action_mask(state) for state in range(500)], bool)
    for rows in (slots, following):
        np.testing.assert_array_equal(ring.legal[rows, 0], masks[ring.obs[rows, 0, 0]])


def test_native_cartpole_stores_no_reset_as_a_transition():
    env = {**CARTPOLE, "stepping": "native", "num_envs": 8, "max_episode_steps": 20}
    agent = small_agent(env, replay__capacity=10_000)
    finished = advance(agent, 100).source.returns.take_finished()[0].tolist()
    ring, (slots, following), world = agent.source.replay.ring, stored(agent), gym.make("CartPole-v1").unwrapped
    assert len(slots) == agent.counters.steps < 800
    assert max(row[2] for row in finished) == 20 and all(row[2] == row[3] for row in finished)
    for slot, next_slot in zip(slots, following, strict=True):
        world.reset(seed=0)
        world.state = ring.obs[slot, 0].astype(float)
        obs, reward, terminated, *_ = world.step(int(ring.action[slot, 0]))
        np.testing.assert_allclose(ring.obs[next_slot, 0], obs, atol=1e-5)
        assert (ring.reward[slot, 0], ring.terminal[slot, 0]) == (reward, terminated)


def test_a_users_vector_form_with_masks():
    env = {"id": "tests.games:VectorTaxi-v0", "stepping": "native", "num_envs": 3}
    agent, world = advance(small_agent(env), 18), gym.make("Taxi-v4").unwrapped
    assert (agent.counters.steps, agent.counters.episodes) == (45, 9)
    for state, action, *outcome in transitions(agent):
        assert world.action_mask(state)[action] and tuple(outcome) == world.P[state][action][0][1:]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({**CARTPOLE, "stepping": "table"}, "`table` needs a table"),
        ({"id": "Taxi-v4", "kwargs": {"fickle_passenger": True}, "stepping": "table"}, "`table` needs a table"),
        ({**LAKE, "stepping": "native"}, "has no vector form"),
    ],
)
def test_stepping_that_cannot_apply(env, message):
    with pytest.raises(rlrun.ConfigError, match=f"env.stepping: .*{message}"):
        rlrun.train(small_config(env))
