"""Continuous and mixed actions."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

import rlrun
from rlrun import ConfigError, UserError
from rlrun.config.schema import HeadChoice
from rlrun.config.settings import Settings
from rlrun.envs.reading.spaces import action_spec
from rlrun.networks.bins import polynomials
from tests.actions.controls import ACTIONS, MASKS, Controls, Slider, controls, controls_team, numbers_of
from tests.agents import advance, agent_of, small_agent, stored
from tests.learners.comparison import assert_all_agree
from tests.support import CARTPOLE, assert_resume_is_exact, pqn_config, slow, small_config

FLAGS = (False, True)
GRU = {"network__memory": "gru", "network__memory_size": 6, "algorithm__sequence_length": 4}


def test_bins_by_hand():
    spec = action_spec(ACTIONS["box"], "env").with_bins(5)
    assert spec.choice_values() == pytest.approx([-2, -1, 0, 1, 2, 0.1, 0.25, 0.4, 0.55, 0.7])
    assert spec.decode([0, 4]).tolist() == np.float32([-2, 0.7]).tolist()
    whole = action_spec(ACTIONS["whole"], "env").with_bins(4)
    assert whole.choice_values().tolist() == [-1, 0, 1, 0, 333, 667, 1000, 7]


def test_the_curves_by_hand():
    """Over -1, 0 and 1, the polynomials with a mean square of 1 are 1, x √1.5 and (3x² - 2) / √2."""
    expected = [[1, 1, 1], np.multiply([-1, 0, 1], 1.5**0.5), np.multiply([1, -2, 1], 0.5**0.5 / 2)]
    assert polynomials(3) == pytest.approx(np.array(expected), abs=1e-6)
    head = small_agent(controls("number")).learner.network.head
    head.layer.weight.data.zero_()
    # The parabola -(x - 0.25)² lies in the span of the polynomials, so its peak falls on bin 40 of 65.
    parabola = -((np.linspace(-1, 1, 65) - 0.25) ** 2)
    head.layer.bias.data.copy_(torch.tensor(np.linalg.lstsq(polynomials(65).T, parabola)[0]))
    assert head(torch.zeros(1, 16)).ravel().tolist() == pytest.approx(parabola, abs=1e-5)


@pytest.mark.parametrize("dueling", FLAGS)
def test_initial_q_raises_all_bins_alike(dueling):
    agents = (small_agent(controls("mixed"), network__initial_q=q, network__dueling=dueling) for q in (0, 5))
    plain, raised = (agent.learner.network.q_values(np.zeros((1, 3), "f")) for agent in agents)
    assert raised - plain == pytest.approx(np.full((1, 68), 5), abs=1e-5)


def assert_same_form(action, sample):
    assert type(action) is type(sample)
    if isinstance(sample, dict | tuple):
        for key in sample if isinstance(sample, dict) else range(len(sample)):
            assert_same_form(action[key], sample[key])
    else:
        assert (action.dtype, action.shape) == (sample.dtype, sample.shape)


@pytest.mark.parametrize("action", ["box", "number", "grid", "whole", "mixed", "nested", "buttons"])
def test_a_policy_gives_the_environments_own_action(action):
    rlrun.train(small_config(controls(action), train__steps=200), out="run")
    policy, space = rlrun.load("run"), ACTIONS[action]
    batch = np.random.default_rng(0).uniform(-1, 1, (4, 3))
    singles = [policy.act(obs) for obs in batch]
    assert all(map(space.contains, singles))
    assert_same_form(singles[0], space.sample() if action != "number" else np.zeros(()))
    batched = iterate(batch_space(space, 4), policy.act_batch(batch))
    assert [numbers_of(one).tolist() for one in batched] == [numbers_of(one).tolist() for one in singles]


def test_exploration_reaches_every_bin_and_favours_the_bounds_and_the_middle():
    agent = advance(small_agent(controls("number"), network__action_bins=9, algorithm__epsilon=1.0), 450)
    shares = np.bincount(agent.source.replay.ring.action[stored(agent)[0], 0], minlength=9) / 450
    assert shares == pytest.approx(np.where(np.arange(9) % 4, 0, 1 / 6) + 1 / 18, abs=0.045)


@pytest.mark.parametrize("mask", MASKS)
def test_masks_apply_to_the_discrete_parts(mask):
    rlrun.train(small_config(controls(mask=mask), train__steps=200), out="run")
    policy, env = rlrun.load("run"), Controls(mask=mask)
    obs, info = env.reset(seed=0)
    env.step(policy.act(obs, info["action_mask"]))
    with pytest.raises(ValueError, match="learned with an action mask"):
        policy.act(obs)
    with pytest.raises(ValueError, match="the action mask"):
        policy.act(obs, [1] * 70)


CASES = {
    "plain": small_config(controls("nested"), algorithm__n_step=2, algorithm__epsilon_repeat=4),
    "torch": small_config(controls("mixed"), backend="torch"),
    "memory": small_config(controls("mixed"), **GRU),
    "pqn": pqn_config(controls("box")),
    "uneven team": small_config(controls_team("short", "long"), network__mixer="qmix"),
    "mixed team": small_config(controls_team("mixed", "mixed"), network__share=False),
    "workers": small_config(controls("nested"), env__num_envs=2, env__workers=2),
}


@pytest.mark.parametrize("case", [slow(name) if name == "workers" else name for name in CASES])
def test_a_resume_is_exact(case):
    assert_resume_is_exact(CASES[case])


@pytest.mark.parametrize("action", ["box", "nested"])
def test_a_vector_form_gets_a_batch_of_actions(action):
    env = {"factory": "tests.actions.controls:lanes", "kwargs": {"action": action}, "num_envs": 3}
    assert rlrun.train(small_config(env, train__steps=150), out="run").updates
    assert rlrun.evaluate("run", episodes=2).mean_length == 5


def test_a_compiled_environment_gets_the_same_actions():
    env = {"factory": "tests.actions.controls:Slider"}
    agent = advance(small_agent(env), 20)
    assert agent.source.envs.compiled_step
    ring, (slots, following) = agent.source.replay.ring, stored(agent)
    np.testing.assert_equal(ring.obs[following, 0], agent.source.spec.action.decode(ring.action[slots]))
    rlrun.train(small_config(env, train__steps=200), out="run")
    plain, action = Slider(), rlrun.load("run").act([0, 0])
    plain.reset(seed=0)
    assert plain.step(action)[0].tolist() == action.tolist()


@pytest.mark.parametrize(
    ("action", "settings", "hidden", "capacity", "share"),
    [
        ("box", {"train.steps": 500_000}, (128, 128), 500_000, 0.2),
        ("grid", {"train.steps": 20_000}, (128, 128), 100_000, 0.1),
        ("grid", {"train.steps": 5_000_000, "algorithm.epsilon.steps": 9}, (256, 256), 1_000_000, 0.2),
        ("grid", {"train.time_limit": 60}, (256, 256), 1_000_000, 0.1),
        ("buttons", {"train.steps": 500_000}, (64, 64), 100_000, 0.2),
    ],
)
def test_the_defaults_follow_the_spaces_and_the_steps(action, settings, hidden, capacity, share):
    config = agent_of(Settings({"env": controls(action), "algorithm": {"novelty": 0}}, settings).values).config
    assert (config.network.hidden, config.replay.capacity, config.algorithm.epsilon.share) == (hidden, capacity, share)


def test_each_agent_gets_an_action_of_its_own_length():
    rlrun.train(CASES["uneven team"], {"train.steps": 120}, out="run")
    assert [rlrun.load("run").act(np.zeros(3), agent=agent).shape for agent in range(2)] == [(3,), (5,)]


def test_a_warm_start_keeps_the_bins():
    rlrun.train(small_config(controls(), network__action_bins=5, train__steps=120), out="first")
    rlrun.train(small_config(controls(), train__init_from="first", train__steps=120), out="second")
    assert rlrun.load("second").q_values(np.zeros(3)).shape == (10,)


@pytest.mark.parametrize("task", ["nested", slow("team"), slow("memory")])
def test_the_learners_agree(task):
    env = controls_team("short", "long") if task == "team" else controls(mask="dict")
    agent = advance(small_agent(env, **GRU if task == "memory" else {}), 100)
    targets = [{"double": True}, {"munchausen": True, "munchausen_tau": 0.3}]
    assert_all_agree(agent, dueling=FLAGS, noisy=FLAGS, head=(HeadChoice(), HeadChoice("quantile", 3)), target=targets)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (controls("unbounded"), {}, r"the action\['push'\] is an unbounded Box"),
        (controls("huge"), {}, "the action is an unbounded Box"),
        (controls("text"), {}, r"the action\[1\] is a Text"),
        (controls(), {"network__branching": False}, "network.branching: cannot be false"),
        (controls(), {"network__last_action": True}, "cannot apply with continuous actions"),
        (controls(), {"network__head": {"type": "categorical"}, "algorithm__loss": "mse"}, "with continuous actions"),
        (CARTPOLE, {"network__action_bins": 5}, "network.action_bins: cannot apply: it needs a Box"),
        (controls_team("box", "mixed"), {}, "may differ only in their last Box's length"),
    ],
)
def test_refusals(env, settings, message):
    with pytest.raises(ConfigError, match=message):
        small_agent(env, **settings)


def test_too_many_dimensions_are_refused():
    with pytest.raises(ConfigError, match="the limit is"):
        action_spec(spaces.Box(0, 1, (100_000,)), "env")


def test_logs_of_mixed_actions_are_refused():
    rlrun.train(small_config(controls("mixed"), train__steps=120), out="run")
    with pytest.raises(UserError, match="both continuous and discrete parts"):
        rlrun.collect("run", out="logs")


@pytest.mark.slow
@pytest.mark.parametrize(("task", "least"), [("Aim", -0.04), ("Golf", 0.9)])
def test_the_defaults_learn_precision(task, least):
    rlrun.train({"env": {"factory": f"examples.golf:{task}"}, "train": {"steps": 15_000}}, out="run")
    assert rlrun.evaluate("run", episodes=300).mean_return > least
