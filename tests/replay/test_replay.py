from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from rlrun import ConfigError
from rlrun.config.schema import AlgorithmConfig, Config, NetworkConfig, ReplayConfig
from rlrun.records import Rollout
from rlrun.replay.buffer import LiveReplay
from rlrun.replay.sum_tree import ROOT
from rlrun.spaces.inputs import InputLayout
from tests.agents import advance, small_agent
from tests.support import game

GAMMA = 0.9


def fill(lanes, positions, n_step, endings, agents=1, stack=1, prioritized=False):
    """Feeds a replay, and a plain list for each lane of (stack, reward, terminal); reward None starts nothing."""
    rollout = Rollout.empty(1, lanes, agents, 1, np.float32, 3)
    config = Config(
        network=NetworkConfig(frame_stack=stack),
        algorithm=AlgorithmConfig(gamma=GAMMA, n_step=n_step, batch_size=400),
        replay=ReplayConfig(capacity=lanes * positions, prioritized=prioritized),
    )
    replay, numbers, blank = (
        LiveReplay(config, rollout, InputLayout(stack)),
        iter(range(1, 10**6)),
        (0,) * stack,
    )

    def show(obs, legal, row, lane, before):
        obs[row, lane] = number = next(numbers)
        legal[row, lane] = np.arange(3) == number % 3
        return (*before[1:], number), None, False

    history = [[show(rollout.obs, rollout.legal, 0, lane, blank)] for lane in range(lanes)]
    replay.begin_episodes(rollout, range(lanes))
    rollout.episode_step[:] = 1
    for row in endings:
        for lane, ending in enumerate(row[:lanes]):
            seen, terminal = history[lane][-1][0], ending in ("terminated", "lost life")
            history[lane][-1] = (seen, seen[-1] / 4, terminal)
            rollout.action[0, lane], rollout.reward[0, lane, :] = seen[-1], seen[-1] / 4 * (1 + np.arange(agents))
            rollout.terminal[0, lane], rollout.episode_end[0, lane] = terminal, ending in ("terminated", "truncated")
            if rollout.episode_end[0, lane]:
                history[lane].append(show(rollout.final_obs, rollout.final_legal, 0, lane, seen))
                seen = blank
            history[lane].append(show(rollout.obs, rollout.legal, 1, lane, seen))
        replay.add(rollout)
        rollout.obs[0], rollout.legal[0] = rollout.obs[1], rollout.legal[1]
    return replay, [lane[-(positions - stack + 1) :] for lane in history]


def n_step_transitions(history, n_step):
    found = {}
    for lane in history:
        for start, (obs, reward, _) in enumerate(lane):
            total, discount, end = 0.0, 1.0, start
            while end < start + n_step and lane[end][1] is not None:
                total += discount * lane[end][1]
                discount *= 0 if lane[end][2] else GAMMA
                end += 1
            if reward is not None:
                found[obs] = (total, discount, *lane[end][0])
    return found


ENDING = st.sampled_from([None, None, None, "terminated", "truncated", "lost life"])


@settings(max_examples=200)
@given(
    lanes=st.integers(1, 3),
    n_step=st.integers(1, 5),
    stack=st.integers(1, 4),
    spare=st.integers(0, 12),
    endings=st.lists(st.tuples(ENDING, ENDING, ENDING), min_size=1, max_size=40),
    agents=st.integers(1, 2),
    prioritized=st.booleans(),
)
def test_the_ring_matches_a_plain_list(lanes, n_step, stack, spare, endings, agents, prioritized):
    replay, history = fill(lanes, stack + n_step + 1 + spare, n_step, endings, agents, stack, prioritized)
    expected, batch = n_step_transitions(history, n_step), replay.sample(0)
    if prioritized:
        assert replay.ring.priorities[ROOT] == len(expected)
    wanted = np.array([expected[tuple(obs)] for obs in batch.obs[:, 0]])
    for agent in range(agents):
        np.testing.assert_allclose(batch.reward[:, agent], wanted[:, 0] * (agent + 1), rtol=1e-6)
        np.testing.assert_allclose(batch.discount[:, agent], wanted[:, 1], rtol=1e-6)
        np.testing.assert_array_equal(batch.next_obs[:, agent], wanted[:, 2:])
        np.testing.assert_array_equal(batch.action[:, agent], batch.obs[:, agent, -1])
        np.testing.assert_array_equal(batch.legal[:, agent].argmax(axis=1), batch.obs[:, agent, -1] % 3)
        np.testing.assert_array_equal(batch.next_legal[:, agent].argmax(axis=1), wanted[:, -1] % 3)


@pytest.mark.parametrize("positions", [12, 100], ids=["wrapped", "filling"])
@pytest.mark.parametrize("stack", [1, 3])
def test_every_transition_is_equally_likely_whatever_its_lane(positions, stack):
    replay, history = fill(2, positions, 1, [("terminated", None)] * 20, stack=stack)
    counts = Counter(tuple(obs) for update in range(100) for obs in replay.sample(update).obs[:, 0].tolist())
    assert counts.keys() == n_step_transitions(history, 1).keys()
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_an_episode_longer_than_the_ring_never_mixes_old_and_new():
    replay = advance(
        small_agent(game("Counter", lengths=[1000]), replay__capacity=10, algorithm__n_step=4), 37
    ).source.replay
    batch = replay.sample(0)
    np.testing.assert_array_equal(batch.next_obs, np.minimum(batch.obs + 4, 37))
    assert batch.obs.min() >= 28


def test_a_capacity_that_cannot_work_is_refused_with_the_size_needed():
    with pytest.raises(ConfigError, match=r"replay\.capacity: 8 lanes with n_step 5 need at least 56 slots"):
        small_agent(env__num_envs=8, algorithm__n_step=5, replay__capacity=55)
    with pytest.raises(ConfigError, match=r"replay\.capacity: needs 26,000\.0 GB"):
        small_agent(replay__capacity=10**12)
