"""The categorical head: its loss by hand, the values that it learns, and its range as the rewards change."""

from math import asinh, log
from statistics import NormalDist

import numpy as np
import pytest
import torch

import rlrun
from rlrun.values.categorical import Categorical, possible_returns
from tests.agents import small_agent
from tests.learners.test_targets import learner_with
from tests.networks.test_branching import dials
from tests.offline.logs import CHAIN, cut, offline_config, save_log, step
from tests.support import CARTPOLE, DEFAULT_AGENT, game, small_config, weights_of
from tests.teams.games import script
from tests.training import signs

HEAD = {"network__head": {"type": "categorical"}, "algorithm__loss": "mse"}
LEFT_LAMP = np.float32([1, 0])


def values_after(config, states, **asked):
    rlrun.train(config, {"eval.episodes": 0}, out="run")
    policy = rlrun.load("run", last=True)
    return np.array([policy.q_values([state], **asked) for state in states])


def lamps(out, kind="Late", steps=5000, init_from=None, scale="auto", **kwargs):
    """Gives the left lamp's values. With gamma 0, they are the rewards of its actions."""
    algorithm = {"algorithm__gamma": 0, "algorithm__lr": {"start": 1e-2, "end": 1e-5, "steps": steps}}
    settings = DEFAULT_AGENT | HEAD | algorithm | {"algorithm__reward_scale": scale, "train__init_from": init_from}
    env = {"factory": f"tests.training.test_scaling:{kind}", "kwargs": kwargs}
    rlrun.train(small_config(env, train__steps=steps, eval__episodes=0, replay__capacity=800, **settings), out=out)
    return rlrun.load(out, last=True).q_values(LEFT_LAMP)


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_the_loss_by_hand(backend):
    """Of ten bins, four span ±1, so the target 0 lies between the middle two. An edge k bins away is at 4k/3 sigmas."""
    head = {"type": "categorical", "bins": 10}
    env, logits = game("Counter", lengths=[1], rewards=[0]), np.zeros((3, 10))
    logits[1, 5] = log(11)  # This bin gets a chance of 11/20, and each other one 1/20.
    learner = learner_with(backend, env, 1, logits.ravel(), logits.ravel(), network__head=head).learner
    learner.learn(1, 1e-3)
    shares = np.diff([NormalDist().cdf(4 * edge / 3) for edge in range(-5, 6)])
    assert shares[5] == pytest.approx(0.4088, abs=1e-4)
    assert learner.gradient[-20:-10].tolist() == pytest.approx(np.exp(logits[1]) / 20 - shares, abs=1e-6)
    # The even part of the histogram has mean 0. Bin 5 is 0.4407 wide, and is worth sinh(0.2203) / 1.0647.
    assert learner.take_means() == pytest.approx({"loss": log(20) - shares[5] * log(11), "mean_q": 0.10432}, rel=1e-4)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-3, 50), (-1e4, 1e4)])
def test_a_targets_histogram_has_the_target_as_its_mean(low, high):
    kind = Categorical(51)
    kind._set_range(low, high)
    targets = torch.linspace(asinh(low), asinh(high), 200).sinh()
    torch.testing.assert_close(kind.histogram(targets[:, None]) @ kind.support, targets, rtol=2e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (-25, 10)),
        ({"algorithm__gamma": 1}, (-20_005, 10_000)),
        ({"algorithm__munchausen": True, "algorithm__munchausen_tau": 0.1}, (-37, 22)),
    ],
)
def test_the_possible_returns_by_hand(settings, expected):
    """Under gamma 0.9, ten steps count. They pay from -2 to 1, and the last one -5."""
    rewards, terminal = np.float32([-2, 1, -5]), np.array([False, False, True])
    assert possible_returns(small_agent(**settings).config, rewards, terminal) == pytest.approx(expected)


@pytest.mark.parametrize("settings", [{}, {"network__dueling": True, "network__noisy": True}])
def test_a_wider_range_and_a_larger_unit_keep_the_values(settings):
    """They keep them to within half of a new bin, which is 20% wide here."""
    agent = small_agent(network__initial_q=3, **HEAD, **settings)
    network, obs = agent.learner.network, np.float32([[1, -2, 3, 0], [0, 4, 0, -4]])
    before = network.q_values(obs)
    assert before == pytest.approx(3, rel=0.05)
    network.cover_rewards(agent.config, np.float32([-1, 5]), np.zeros(2, bool))
    assert network.kind.range == pytest.approx((-20, 100), rel=1e-5)
    assert network.q_values(obs) == pytest.approx(before, rel=0.1)
    network.set_value_unit(5, keeps_values=True)
    assert network.kind.range == pytest.approx((-4, 20), rel=1e-5)
    assert network.q_values(obs) == pytest.approx(before, rel=0.1)


CHAINS = {
    "fused": {},
    "torch": {"backend": "torch"},
    "n-step, priorities and dueling": {"algorithm__n_step": 2, "replay__prioritized": True, "network__dueling": True},
    "memory": {"network__memory": "gru", "network__memory_size": 8, "algorithm__n_step": None},
    "action ids": {"network__action_ids": True, "algorithm__target_tau": 1},
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_gets_its_true_values(name):
    algorithm = {"epsilon": 1.0, "train_freq": 1, "lr": {"start": 0.02, "end": 1e-4, "steps": 1000}}
    config = small_config(game("Counter", rewards=[0, 0, 1]), algorithm=algorithm, **HEAD, **CHAINS[name])
    rlrun.train(config, {"eval.episodes": 0}, out="run")
    policy = rlrun.load("run", last=True)
    for count, value in enumerate([0.81, 0.9, 1]):
        assert policy.q_values([count]) == pytest.approx([value] * 3, rel=0.01)
        policy.act([count])


@pytest.mark.filterwarnings("ignore:the predicted start value")
def test_values_may_pass_every_return_that_an_episode_had():
    """Each episode is cut off after one reward of 1, in the state that it began in. The value is 1 / (1 - 0.9)."""
    save_log([step([0], [7], 7, 1), cut([0], [7])])
    config = offline_config(train__steps=1500, algorithm__lr={"start": 1e-2, "steps": 1500}, **HEAD)
    assert values_after(config, [0], actions=[7]).item() == pytest.approx(10, rel=0.02)


def test_a_logged_chain_gets_its_true_values():
    save_log(CHAIN)
    assert values_after(offline_config(**HEAD), range(3), actions=[7]).ravel() == pytest.approx(
        [0.81, 0.9, 1], abs=0.01
    )


@pytest.mark.parametrize(
    ("first_prize", "prize", "scale"),
    [(0, 1e5, "auto"), (0, 1e-5, "auto"), (1e-3, 1e3, "auto"), (1, 30, "auto"), (1, -50, "auto"), (1, 1e3, 1)],
)
def test_a_late_or_grown_reward_is_learned_at_its_size(first_prize, prize, scale):
    values = lamps("run", first_prize=first_prize, prize=prize, scale=scale)
    assert values == pytest.approx([prize, 0], abs=0.05 * abs(prize))


@pytest.mark.slow
@pytest.mark.parametrize(("rare", "usual"), [(100, 0), (-1000, 3)])
def test_a_rare_reward_counts_by_its_mean(rare, usual):
    network = {"head": {"type": "categorical"}}
    policy = signs.trained(
        signs.Lottery, 8000, {"rare": rare, "usual": usual}, network=network, algorithm={"epsilon": 1}
    )
    sure, drawn = policy.network.q_values(signs.readings()).mean(axis=0)
    assert (sure, drawn) == (pytest.approx(1, abs=0.2), pytest.approx(0.04 * rare + 0.96 * usual, rel=0.25))


@pytest.mark.parametrize("prize", [3, 1e4, 1e-4])
def test_a_warm_start_follows_other_rewards(prize):
    lamps("first", "InUnits", 1500)
    assert lamps("second", "InUnits", 3000, "first", prize=prize) == pytest.approx([prize, 0], abs=0.05 * prize)


def test_a_resume_is_exact_while_the_range_grows():
    config = small_config(game("Counter", lengths=[500], rewards=list(range(500))), **DEFAULT_AGENT | HEAD)
    rlrun.train(config, {"train.steps": 600, "eval.episodes": 0}, out="whole")
    rlrun.train(config, {"train.steps": 150, "eval.episodes": 0}, out="parts")
    early = rlrun.load("parts", last=True).network.kind.range
    rlrun.resume("parts", {"train.steps": 600})
    np.testing.assert_equal(weights_of("parts"), weights_of("whole"))
    assert rlrun.load("parts", last=True).network.kind.range != early


@pytest.mark.parametrize(
    ("env", "settings", "problem"),
    [
        (script("mappo"), {"network__mixer": "vdn"}, "network.mixer: mixes single values, and not histograms"),
        (dials(sizes=[3, 7, 20, 11]), {}, "network.head.type: `categorical` cannot apply with network.branching"),
        (CARTPOLE, {"algorithm__loss": "huber"}, "algorithm.loss: a categorical head learns by cross-entropy"),
        (CARTPOLE, {"network__head": {"bins": 21}}, "network.head.bins: needs `type: categorical`"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(env, settings, problem):
    with pytest.raises(rlrun.ConfigError, match=problem):
        small_agent(env, **HEAD | settings)
