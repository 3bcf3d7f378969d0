"""Agents with memory as a user meets them."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlrun
from rlrun import ConfigError
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.networks.cores import GRUCore
from tests.agents import agent_of, small_agent
from tests.networks.torsos import torso
from tests.offline.logs import offline_config, save_log, step
from tests.support import game, small_config


class Cue(gym.Env):
    """Shows 1 or 2 and then only 0. The fifth step pays 1 if its action names the cue."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.cue + 1, {}

    def step(self, action):
        self.steps += 1
        return 0, float(self.steps == 5 and action == self.cue), self.steps == 5, False, {}


def cue_config(**sections):
    env = {"factory": f"{__name__}:Cue"}
    return {"device": "cpu", "env": env, "network": {"memory": "gru"}, "train": {"steps": 25_000}} | sections


def test_the_gru_is_torchs():
    core, cell = GRUCore(3, 4, 4, torch.relu, torch.Generator().manual_seed(0)), torch.nn.GRUCell(3, 4)
    cell.weight_ih.data, cell.bias_ih.data = core.from_input.weight.T, core.from_input.bias
    cell.weight_hh.data, cell.bias_hh.data = core.from_carry.weight.T, core.from_carry.bias
    features, carry = torch.randn(5, 7, generator=torch.Generator().manual_seed(1)).split([3, 4], dim=1)
    torch.testing.assert_close(core(features, carry)[1], cell(features, carry))


def test_the_one_key_learns_to_remember_and_a_loaded_policy_carries_it():
    rlrun.train(cue_config(network={"memory": "gru", "last_action": False}), out="run")
    assert rlrun.evaluate("run", episodes=50).mean_return == 1
    policy = rlrun.load("run", last=True)
    for cue in (0, 1, 0):
        policy.reset()
        for obs in (cue + 1, 0, 0, 0):
            policy.act(obs)
        values = policy.q_values(0)
        assert values == pytest.approx(np.eye(2)[cue], abs=0.1)
        assert policy.q_values(0).tolist() == values.tolist()  # Asking remembers nothing.
        assert policy.act(0) == cue
    with pytest.raises(ValueError, match=r"act_batch cannot apply with network\.memory"):
        policy.act_batch([0, 1])


def test_an_agents_reset_leaves_the_others_memory():
    env = game("AnyTeam", observation="box") | {"api": "gymnasium-team"}
    agent = small_agent(env, network={"memory": "gru", "last_action": False})
    policy = rlrun.policy.weights.policy_of(agent.learner.network)
    obs = agent.learner.network.task.members[0].observation.decode(agent.source.envs.rollout.obs[0, 0, 0])
    fresh = [policy.q_values(obs, agent=index).tolist() for index in (0, 1)]
    for index in (0, 1):
        policy.act(obs, agent=index)
    policy.reset(0)
    assert [policy.q_values(obs, agent=index).tolist() == fresh[index] for index in (0, 1)] == [True, False]


def test_evaluation_in_several_copies_plays_the_same_episodes():
    rlrun.train(small_config(network__memory="gru", algorithm__sequence_length=8), out="run")
    alone, together = (rlrun.evaluate("run", {"eval.num_envs": lanes}, episodes=7).returns for lanes in (1, 3))
    assert alone == together


def logged_cues():
    def episode(cue, answer):
        return [step([cue + 1], [5], 5), step([0], [5], 5), step([0], [0, 1], answer, int(answer == cue), True)]

    save_log(*(episode(cue, answer) for cue in (0, 1) for answer in (0, 1) for _ in range(3)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{}, {"algorithm__cql": 0.01, "replay__prioritized": True, "algorithm__n_step": 2}]
)
def test_logged_episodes_are_learned_with_memory(settings):
    logged_cues()
    result = rlrun.train(offline_config(network__memory="gru", data__validation=0.1, **settings), out="run")
    policy = rlrun.load("run", last=True)
    for cue in (0, 1):
        policy.reset()
        assert [policy.act(state, actions=[5]) for state in ([cue + 1], [0])] == [5, 5]
        assert policy.q_values([0], actions=[0, 1]) == pytest.approx(np.eye(2)[cue], abs=0.1)
        assert policy.act([0], actions=[1, 0]) == cue
    if not settings:
        assert result.validation["held_out_td_error"] < 0.05
        assert result.validation["start_value"] == pytest.approx(0.81, abs=0.05)


def test_logged_episodes_that_outlast_a_sequence_get_a_warning(capsys):
    logged_cues()
    agent_of(offline_config(network__memory="gru", algorithm__sequence_length=2))
    assert "up to 3 steps, and the memory learns to reach back at most 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (0.6, None, 64, 16)),
        ({"algorithm.n_step": 3}, (None, 3, 64, 16)),
        ({"network.head.type": "quantile"}, (None, None, 64, 16)),
        ({"network.memory": "none", "algorithm.td_lambda": 0.8}, (0.8, None, 8, 16)),
    ],
)
def test_the_other_defaults_follow(settings, expected):
    config = resolve(Settings(cue_config(), settings))
    algorithm = config.algorithm
    assert (algorithm.td_lambda, algorithm.n_step, algorithm.sequence_length, config.draws) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network.memory": "none", "algorithm.burn_in": 3}, "algorithm.burn_in: needs `network.memory: gru`"),
        ({"network.memory": "none", "algorithm.sequence_length": 3}, "algorithm.sequence_length: needs"),
        ({"algorithm.td_lambda": 0.5, "algorithm.n_step": 3}, "takes the place of algorithm.n_step"),
        ({"algorithm.td_lambda": 0.5, "network.head.type": "quantile"}, "algorithm.td_lambda: mixes returns"),
        ({"replay.capacity": 60}, "with sequence_length 64 need at least 68 slots"),
        ({"network.torso": torso("Anything")}, "batch norm would mix padding"),
    ],
)
def test_what_cannot_apply_is_refused_by_name(settings, message):
    with pytest.raises(ConfigError, match=message):
        rlrun.train(cue_config(), settings, out="run")
