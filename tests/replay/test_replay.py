from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from rlrun import ConfigError
from rlrun.config.schema import AlgorithmConfig
from rlrun.records import Steps
from rlrun.replay.buffer import Replay
from tests.support import advance, build_parts, game

GAMMA = 0.9


def fill(lanes, positions, n_step, endings, agents=1):
    """Feeds a replay, and a plain list for each lane of (observation, reward, terminal); reward None starts nothing."""
    steps = Steps.empty(1, lanes, agents, 1, np.float32, 3)
    replay = Replay(
        lanes * positions, steps, steps.reward, AlgorithmConfig(gamma=GAMMA, n_step=n_step, batch_size=400), 7
    )
    numbers = iter(range(1, 10**6))

    def show(obs, legal, row, lane):
        obs[row, lane], number = (number := next(numbers)), number
        legal[row, lane] = np.arange(3) == number % 3
        return number

    history = [[(show(steps.obs, steps.legal, 0, lane), None, False)] for lane in range(lanes)]
    replay.begin_episodes(range(lanes))
    steps.age[:] = 1
    for tick in endings:
        for lane, ending in enumerate(tick[:lanes]):
            seen = history[lane][-1][0]
            history[lane][-1] = (seen, seen / 4, ending == "terminated")
            steps.action[0, lane], steps.reward[0, lane, :] = seen, seen / 4 * (1 + np.arange(agents))
            steps.terminal[0, lane], steps.episode_end[0, lane] = ending == "terminated", ending is not None
            if ending:
                history[lane].append((show(steps.final_obs, steps.final_legal, 0, lane), None, False))
            history[lane].append((show(steps.obs, steps.legal, 1, lane), None, False))
        replay.add(1)
        steps.carry_over(1)
    return replay, [lane[-positions:] for lane in history]


def windows(history, n_step):
    found = {}
    for lane in history:
        for start, (obs, reward, _) in enumerate(lane):
            total, discount, end = 0.0, 1.0, start
            while end < start + n_step and lane[end][1] is not None:
                total += discount * lane[end][1]
                discount *= 0 if lane[end][2] else GAMMA
                end += 1
            if reward is not None:
                found[obs] = (total, discount, lane[end][0])
    return found


ENDINGS = st.lists(
    st.tuples(*[st.sampled_from([None, None, None, "terminated", "truncated"])] * 3), min_size=1, max_size=40
)


@given(
    lanes=st.integers(1, 3),
    n_step=st.integers(1, 5),
    spare=st.integers(0, 12),
    endings=ENDINGS,
    agents=st.integers(1, 2),
)
def test_the_ring_matches_a_plain_list(lanes, n_step, spare, endings, agents):
    replay, history = fill(lanes, n_step + 2 + spare, n_step, endings, agents)
    expected, batch = windows(history, n_step), replay.empty_batch()
    replay.drawing_into(batch)(0)
    total, discount, next_obs = np.array([expected[obs] for obs in batch.obs[:, 0, 0]]).T
    assert replay.ring.starts.sum() == len(expected)
    for agent in range(agents):
        np.testing.assert_allclose(batch.reward[:, agent], total * (agent + 1), rtol=1e-6)
        np.testing.assert_allclose(batch.discount[:, agent], discount, rtol=1e-6)
        np.testing.assert_array_equal(batch.next_obs[:, agent, 0], next_obs)
        np.testing.assert_array_equal(batch.action[:, agent], batch.obs[:, agent, 0])
        np.testing.assert_array_equal(batch.next_legal[:, agent].argmax(axis=1), next_obs % 3)


@pytest.mark.parametrize("positions", [12, 100], ids=["wrapped", "filling"])
def test_every_transition_is_equally_likely_whatever_its_lane(positions):
    replay, history = fill(2, positions, 1, [("terminated", None)] * 20)
    batch, counts = replay.empty_batch(), Counter()
    draw = replay.drawing_into(batch)
    for update in range(100):
        draw(update)
        counts.update(batch.obs.ravel().tolist())
    assert counts.keys() == windows(history, 1).keys()
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_an_episode_longer_than_the_ring_never_mixes_old_and_new():
    replay = advance(build_parts(game("Counter", lengths=[1000]), replay__capacity=10, algorithm__n_step=4), 37).replay
    batch = replay.empty_batch()
    replay.drawing_into(batch)(0)
    np.testing.assert_array_equal(batch.next_obs, np.minimum(batch.obs + 4, 37))
    assert batch.obs.min() >= 28


def test_a_capacity_that_cannot_work_is_refused_with_the_size_needed():
    with pytest.raises(ConfigError, match=r"replay\.capacity: 8 lanes with n_step 5 need at least 56 slots"):
        build_parts(env__num_envs=8, algorithm__n_step=5, replay__capacity=55)
    with pytest.raises(ConfigError, match=r"replay\.capacity: needs 26,000\.0 GB"):
        build_parts(replay__capacity=10**12)
