import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlrun
from rlrun.replay.sum_tree import ROOT, empty_tree, find_leaves, set_leaves
from tests.agents import advance, small_agent
from tests.support import game, small_config, weights_of


def put(tree, slots, values):
    set_leaves(tree, np.array(slots, np.int64), np.array(values, float))
    return tree


def find(tree, points):
    slots = np.zeros(len(points), np.int64)
    find_leaves(tree, np.array(points, float), slots)
    return slots


def agent_with_errors(errors, capacity=8, alpha=1.0, batch_size=600):
    settings = {"prioritized": True, "alpha": alpha, "capacity": capacity}
    agent = advance(
        small_agent(game("Counter", lengths=[99]), replay=settings, algorithm__batch_size=batch_size), len(errors)
    )
    report(agent.source.replay, errors)
    return agent


def report(replay, errors):
    keys = np.arange(len(replay.sampling.scratch)) % len(errors)
    replay.update_priorities(keys, np.array(errors, np.float32)[keys, None])


def test_a_huge_priority_leaves_no_trace():
    assert put(put(put(empty_tree(4), range(4), [1] * 4), [2], [1e17]), [2], [1])[ROOT] == 4


@pytest.mark.parametrize("bad", [np.nan, -1, np.inf])
def test_a_bad_priority_is_an_error_and_changes_nothing(bad):
    tree = put(empty_tree(4), range(4), [1, 2, 3, 4])
    before = tree.copy()
    with pytest.raises(ValueError, match="finite and not negative"):
        put(tree, [0, 1], [9, bad])
    np.testing.assert_array_equal(tree, before)


def test_a_diverged_error_leaves_the_tree_alone():
    replay = agent_with_errors([1, 2]).source.replay
    before = replay.ring.priorities.copy()
    report(replay, [5, np.nan])
    np.testing.assert_array_equal(replay.ring.priorities, before)


def test_only_filled_leaves_are_drawn_when_no_error_is_left():
    batch = agent_with_errors([0, 0, 0], alpha=0.6).source.replay.sample(0)
    assert set(batch.slot) == {0, 1, 2} and (batch.weight == 1).all()


def test_evenly_spaced_draws_follow_the_priorities():
    tree = put(empty_tree(3), range(3), [1, 2, 3])
    assert np.bincount(find(tree, (np.arange(600) + 0.5) / 100)).tolist() == [100, 200, 300]


@pytest.mark.parametrize(("alpha", "errors"), [(1, [1, -2, 3]), (0.5, [1, 4, -9])])
def test_draws_are_stratified(alpha, errors):
    replay = agent_with_errors(errors, alpha=alpha).source.replay
    for update in range(5):
        assert np.bincount(replay.sample(update).slot).tolist() == [100, 200, 300]


@pytest.mark.parametrize(("beta", "second"), [(1.0, 1 / 3), (0.5, 3**-0.5), (0.0, 1)])
def test_importance_weights(beta, second):
    batch = agent_with_errors([1, 3]).source.replay.sample(0, beta=beta)
    np.testing.assert_allclose(batch.weight[:, 0], np.where(batch.slot == 0, 1, second), rtol=1e-5)


def test_a_new_item_gets_the_highest_priority_ever_seen():
    agent = agent_with_errors([1, 3])
    report(agent.source.replay, [1, 1])
    assert advance(agent).source.replay.ring.priorities[8:12] == pytest.approx([1, 1, 3, 0], rel=1e-5)


@given(capacity=st.integers(1, 70), data=st.data())
def test_the_tree_matches_a_naive_sampler(capacity, data):
    """Whole numbers, so that neither side rounds."""
    tree, naive = empty_tree(capacity), [0] * capacity
    change = st.tuples(st.integers(0, capacity - 1), st.sampled_from([0, 0, 1, 2, 7, 2**40]))
    for changes in data.draw(st.lists(st.lists(change, min_size=1, max_size=9), min_size=1, max_size=9)):
        put(tree, *zip(*changes, strict=True))
        for slot, value in changes:
            naive[slot] = value
        assert tree[ROOT] == sum(naive)
        if any(naive):
            points = data.draw(st.lists(st.integers(0, sum(naive) - 1), max_size=9))
            expected = [next(slot for slot in range(capacity) if point < sum(naive[: slot + 1])) for point in points]
            assert find(tree, points).tolist() == expected


@given(st.lists(st.just(0.0) | st.floats(1e-30, 1e30), min_size=1, max_size=40).filter(any), st.floats(0, 1))
def test_rounding_never_lands_on_an_empty_leaf(values, share):
    tree = put(empty_tree(len(values)), range(len(values)), values)
    assert all(values[slot] > 0 for slot in find(tree, np.array([0, share, 1, 1.001]) * tree[ROOT]))


def test_beta_is_annealed_by_the_loop():
    def final_weights(name, beta):
        rlrun.train(small_config(replay={"prioritized": True, "beta": beta}), out=name)
        return weights_of(name)

    risen_before_learning = final_weights("early", {"start": 0.0, "end": 1.0, "steps": 100})
    assert risen_before_learning == final_weights("constant", 1.0) != final_weights("late", {"start": 0.0, "end": 1.0})
