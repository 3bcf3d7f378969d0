import gymnasium as gym
import numpy as np
import pytest

from rlrun.envs.reading.tabular import expected_return, model_of, optimal_return
from tests.games import WindyLake


def discounted_optimum(model, gamma):
    values = np.zeros(len(model.start))
    for _ in range(5000):
        q_values = (model.probability * (model.reward + gamma * ~model.terminal * values[model.next_state])).sum(axis=2)
        values = q_values.max(axis=1)
    return q_values.argmax(axis=1)


@pytest.mark.parametrize(
    ("name", "horizon", "best", "at_995", "at_99", "random"),
    [
        ("FrozenLake-v1", 100, 0.744190, 0.740165, 0.740165, 0.013940),
        ("FrozenLake8x8-v1", 200, 0.913220, 0.893568, 0.862955, 0.001901),
    ],
)
def test_the_slippery_lakes(name, horizon, best, at_995, at_99, random):
    model = model_of(gym.make(name))
    found = [optimal_return(model, horizon)]
    found += [expected_return(model, discounted_optimum(model, gamma), horizon) for gamma in (0.995, 0.99)]
    found += [expected_return(model, np.zeros(len(model.start), int), horizon, epsilon=1)]
    assert found == pytest.approx([best, at_995, at_99, random], abs=1e-6)


def test_taxi_and_the_cliff():
    assert optimal_return(model_of(gym.make("Taxi-v4")), 200) == pytest.approx(7.93)
    cliff = model_of(gym.make("CliffWalking-v1"))
    assert (optimal_return(cliff, 50), optimal_return(cliff, 5)) == (-13, -5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("CartPole-v1"),
        lambda: gym.make("Taxi-v4", fickle_passenger=True),
        lambda: gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda reward: 2 * reward),
        lambda: gym.wrappers.StickyAction(gym.make("FrozenLake-v1"), 0.5),
        WindyLake,
    ],
)
def test_a_table_that_is_not_the_dynamics_is_not_used(make):
    assert model_of(make()) is None
