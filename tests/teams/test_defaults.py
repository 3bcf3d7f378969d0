"""What a team gets by default, and Munchausen's bonus under a mixer."""

from contextlib import ExitStack
from math import exp, log

import pytest
import torch

import rlrun
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.experiments.executors.transfer import input_overrides
from rlrun.training.builder import build_agent
from tests.agents import advance, small_agent
from tests.support import assert_resume_is_exact, episodes_of
from tests.teams.games import script, team

FORAGING = {"id": "lbforaging:Foraging-10x10-3p-3f-v3", "api": "gymnasium-team"}
SPEAKER = {"id": "mpe2.simple_speaker_listener_v4", "api": "pettingzoo"}
TWO_STEP = team("TwoStep", "pettingzoo")
PURSUIT = {"factory": "examples.pursuit:Pursuit", "api": "pettingzoo"}


def built(env, overrides=None):
    notices = []
    with ExitStack() as closers:
        agent = build_agent(Settings({"env": env, "device": "cpu"}, overrides), closers, notices.append)
    return agent.config, agent.learner.network.task, str(notices)


@pytest.mark.parametrize(
    ("env", "mixer", "has_state", "gamma", "lanes"),
    [
        (FORAGING, "none", False, 0.93, 16),
        (SPEAKER, "qmix", True, 0.9, 16),
        ({"id": "mpe2.simple_spread_v4", "api": "pettingzoo"}, "qmix", True, 0.9, 16),
        ({"id": "mpe2.simple_adversary_v3", "api": "pettingzoo"}, "none", False, 0.9, 16),
        (TWO_STEP, "qmix", True, 0.99, 1),
        (PURSUIT | {"team_reward": "mean"}, "vdn", False, None, 1),
    ],
)
def test_a_team_that_is_paid_alike_gets_a_mixer(env, mixer, has_state, gamma, lanes):
    config, task, notices = built(env)
    assert (config.network.mixer, bool(task.state_width), config.env.num_envs) == (mixer, has_state, lanes)
    assert gamma in (None, config.algorithm.gamma)
    assert config.network.memory == "gru" and config.algorithm.munchausen
    assert "global state" not in notices


@pytest.mark.parametrize(
    "overrides",
    [
        {"algorithm.n_step": 3},
        {"algorithm.batch_size": 128},
        {"network.frame_stack": 2},
        {"network.head.type": "quantile"},
    ],
)
def test_settings_for_single_transitions_leave_out_the_memory(overrides):
    config, _, _ = built(TWO_STEP, overrides)
    assert config.network.memory == "none" and config.algorithm.batch_size >= 64


def test_the_defaults_own_settings_can_be_written():
    own = {"network.memory_size": 32, "algorithm.munchausen_tau": 0.05, "algorithm.batch_size": 8}
    config, _, _ = built(TWO_STEP, own | {"algorithm.sequence_length": 4})
    assert (config.network.carry_width, config.algorithm.munchausen, config.draws) == (32, True, 8)


@pytest.mark.parametrize(("player", "share"), [(None, 0.3), ("random", 0)])
def test_sides_act_at_random_together_only_where_several_learn(player, share):
    env = TWO_STEP | {"sides": {"a": [0], "b": [1]}, "played_by": {"b": player}}
    assert resolve(Settings({"env": env})).algorithm.epsilon_together == share


def test_a_run_that_plays_a_side_is_sent_to_a_cluster():
    config = resolve(Settings({"env": TWO_STEP | {"sides": {"a": [0], "b": [1]}, "played_by": {"b": "runs/old"}}}))
    assert input_overrides(config, {"runs/old": "sent"}) == {"env.played_by.b": "sent"}


def test_a_resume_on_the_defaults_is_exact():
    lengths = {"algorithm.lr.steps": 300, "algorithm.epsilon.steps": 300, "algorithm.learning_starts": 50}
    assert_resume_is_exact(Settings({"env": TWO_STEP, "device": "cpu"}, lengths).values)


def test_a_sweeps_run_gets_the_same_defaults(trials_in_process):
    config = {"env": script("pettingzoo"), "device": "cpu", "train": {"steps": 300}}
    (swept,) = rlrun.sweep(config, seeds=1, episodes=2).groups[0].runs
    assert episodes_of(swept) == episodes_of(rlrun.train(config).run)
    assert rlrun.load(swept).network.config.mixer == "none"


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize("floor", [-9, -1])
def test_under_vdn_the_bonus_sums_the_agents_log_probabilities(backend, floor):
    """Both agents value their actions at 0 and 1, and take the first, which pays nothing. tau is 2, alpha a half."""
    settings = {"munchausen": True, "munchausen_tau": 2, "munchausen_alpha": 0.5, "munchausen_floor": floor}
    overrides = {f"algorithm__{name}": value for name, value in (settings | {"loss": "mse"}).items()}
    agent = small_agent(TWO_STEP, backend=backend, network__mixer="vdn", network__hidden=[], **overrides)
    learner = advance(agent, actions=[0]).learner
    for network in (learner.network, learner.target_network):
        network.head.layer.weight.data.zero_()
        network.head.layer.bias.data.copy_(torch.tensor([0.0, 1.0]))
    learner.learn(1, 1e-3)
    soft_value = 2 * log(1 + exp(1 / 2))
    target = 0.5 * max(2 * (0 - soft_value), floor) + 0.9 * 2 * soft_value
    assert learner.take_means()["loss"] == pytest.approx(target**2, rel=1e-5)


@pytest.mark.slow
def test_the_defaults_learn_the_two_step_game():
    run = rlrun.train({"env": TWO_STEP | {"team_reward": "mean"}, "device": "cpu", "train": {"steps": 20_000}}).run
    assert rlrun.evaluate(run).mean_return >= 7
