import numpy as np
import pytest
from gymnasium.spaces import Discrete

import rlrun
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from tests.agents import advance, small_agent
from tests.habits import Lamps
from tests.support import CARTPOLE, episodes_of, metrics_of, small_config, weights_of


class Keys(Lamps):
    """It notes each press, and pays only at step `pays_at`."""

    action_space = Discrete(1000)

    def __init__(self, pays_at=None):
        self.pays_at, self.pressed = pays_at, []
        Keys.latest = self

    def pay(self, action):
        self.pressed.append(int(action))
        return float(len(self.pressed) == self.pays_at)


def keys(**kwargs):
    return {"factory": f"{__name__}:Keys", "kwargs": kwargs}


def presses(epsilon, repeat):
    """The greedy action is 0, and a random one is almost never."""
    agent = small_agent(keys(), algorithm__epsilon=epsilon, algorithm__epsilon_repeat=repeat)
    agent.source.actor.select_actions = lambda request: request.action.__setitem__(request.is_greedy, 0)
    advance(agent, 12_000)
    return np.array(Keys.latest.pressed)


@pytest.mark.parametrize(("epsilon", "repeat"), [(0.3, 1), (0.3, 8), (1.0, 32)])
def test_epsilon_is_the_share_of_steps_that_explore(epsilon, repeat):
    assert (presses(epsilon, repeat) > 0).mean() == pytest.approx(epsilon, abs=0.03)


def test_the_shares_of_the_lengths_by_hand():
    """With lengths 1, 2 and 4, single steps take a half of the steps, and each other length a quarter."""
    blocks = presses(1.0, 4).reshape(-1, 4)
    is_four = (blocks == blocks[:, :1]).all(axis=1)
    assert is_four.mean() == pytest.approx(0.25, abs=0.03)
    assert (blocks[:, 0] == blocks[:, 1]).mean() == pytest.approx(0.5, abs=0.03)
    assert (np.diff(presses(1.0, 1)) == 0).mean() < 0.005


def waiting(pays_at, **overrides):
    settings = {"algorithm__epsilon": {"start": 1.0, "end": 0.0, "steps": 1000}, "algorithm__epsilon_wait": 400}
    return small_config(keys(pays_at=pays_at), train__steps=600, eval__episodes=0, **settings | overrides)


@pytest.mark.parametrize(
    ("pays_at", "expected"),
    [(1, [0.9, 0.8, 0.7, 0.6, 0.5, 0.4]), (251, [1, 1, 0.95, 0.85, 0.75, 0.65]), (None, [1, 1, 1, 1, 0.9, 0.8])],
)
def test_epsilon_waits_for_a_first_reward_up_to_its_limit(pays_at, expected):
    rlrun.train(waiting(pays_at), out="run")
    assert [row["epsilon"] for row in metrics_of("run")] == pytest.approx(expected)


def test_the_wait_depends_neither_on_the_rollouts_nor_on_a_resume():
    settings = {"algorithm__train_freq": 50, "algorithm__gradient_steps": 5, "algorithm__epsilon_repeat": 8}
    config = small_config({"id": "FrozenLake-v1"}, algorithm__epsilon_wait=900, env__num_envs=2, seed=1, **settings)
    rlrun.train(config, out="whole")
    rlrun.train(config, {"log.every": 14, "train.steps": 30}, out="pieces")
    for steps in (334, 1000):
        rlrun.resume("pieces", {"train.steps": steps})
    assert 0.11 < metrics_of("whole")[-1]["epsilon"] == metrics_of("pieces")[-1]["epsilon"] < 0.9
    assert weights_of("whole") == weights_of("pieces") and episodes_of("whole") == episodes_of("pieces")


@pytest.mark.parametrize(
    ("overrides", "wait"),
    [({}, 4000), ({"algorithm.epsilon": {"end": 0.1}}, 0), ({"shaping": [{"type": "clip"}]}, 0)],
)
def test_the_default_wait(overrides, wait):
    assert resolve(Settings({"env": CARTPOLE, "train": {"steps": 10_000}}, overrides)).longest_wait == wait
