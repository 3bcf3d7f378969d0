"""PQN: its returns by hand, its rounds, its two learners against each other, and what it learns."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import rlrun
from rlrun.config.resolve import resolve
from rlrun.config.schema import HeadChoice
from rlrun.config.settings import Settings
from tests.agents import advance, agent_of, stored
from tests.learners.comparison import assert_agree, in_pairs
from tests.support import CARTPOLE, game, pqn_config, slow, weights_of
from tests.teams.games import NEVER, script, team
from tests.turns.games import spiel

BACKENDS = ["fused", "torch"]
FLAGS = (False, True)
GRU = {"memory": "gru", "memory_size": 5}
# Rewards 1, 2, 3 and then 1, 2, with gamma 0.9 and λ 0.5. The best legal value is 2, or 4 after the truncation.
RETURNS = {"terminated": [3.8125, 4.25, 3, 3.61, 3.8], "truncated": [4.5415, 5.87, 6.6, 3.61, 3.8]}


def with_constant_values(agent, values):
    """Gives every state these Q-values. A target network would keep its own, so the returns would show it."""
    agent.learner.weights.zero_()
    agent.learner.network.q_networks[0].head.layer.bias.data.copy_(torch.tensor(values))
    return agent


def first_round(env, backend, values, **overrides):
    config = pqn_config(env, env__num_envs=1, backend=backend, algorithm__epochs=1, algorithm__lr=1e-12, **overrides)
    agent = with_constant_values(agent_of(config), values)
    return advance(agent, 5, learns=True)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("ending", RETURNS)
def test_returns_by_hand(backend, ending):
    env = game("Counter", rewards=[1, 2, 3], ending=ending, mask=[1, 1, 0], final_mask=[0, 1, 1])
    agent = first_round(env, backend, [1.0, 2.0, 4.0])
    assert agent.source.replay._returns[stored(agent)[0], 0].tolist() == pytest.approx(RETURNS[ending])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("ending", RETURNS)
def test_with_memory_the_loss_has_the_same_returns(backend, ending):
    env = game("Counter", rewards=[1, 2, 3], ending=ending, mask=[0, 1, 0], final_mask=[0, 1, 1])
    agent = first_round(env, backend, [1.0, 2.0, 4.0], network=GRU, algorithm__batch_size=1, algorithm__loss="mse")
    assert agent.learner.take_means()["loss"] == pytest.approx(np.mean(np.square(np.subtract(RETURNS[ending], 2))))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_sequence_across_episodes_has_the_values_that_the_actor_saw(backend):
    config = pqn_config(game("Counter", lengths=[3, 4, 7]), backend=backend, network=GRU, algorithm__lr=1e-12)
    config["algorithm"] |= {"batch_size": 3, "epochs": 1}
    agent = agent_of(config)
    actor, network, taken = agent.source.actor, agent.learner.network, []
    agent.learner.weights.normal_(generator=torch.Generator().manual_seed(0))
    for _ in range(20):
        inputs, carry = (torch.tensor(rows[0, :, 0]) for rows in (actor.inputs, actor.carries))
        values = network.forward(inputs, carry)[0].detach().numpy()[..., 0]
        taken.append(values[range(3), advance(agent, learns=True).source.envs.rollout.action[0, :, 0]])
        if len(taken) % 5 == 0:
            assert agent.learner.take_means()["mean_q"] == pytest.approx(np.mean(taken[-5:]), abs=1e-5)


def test_each_epoch_takes_each_new_step_once_and_no_older_one():
    agent = agent_of(pqn_config(backend="torch", algorithm__batch_size=5, algorithm__epochs=3))
    drawn, older, differentiate = [], set(), agent.learner._run_differentiate
    agent.learner._run_differentiate = lambda: (drawn.extend(agent.learner.loader.sampled.slot), differentiate())
    for round_number in range(1, 9):
        drawn.clear()
        new = set(stored(advance(agent, 5, learns=True))[0]) - older
        epochs = [drawn[first : first + 15] for first in (0, 15, 30)]
        assert all(Counter(epoch) == Counter(new) for epoch in epochs) and epochs[0] != epochs[1]
        assert agent.learner.updates == 9 * round_number
        older |= new


TASKS = {
    "vector": (CARTPOLE, {}),
    "masked": (game("Counter", lengths=[3], ending="truncated", mask=[1, 0, 1]), {"network__frame_stack": 2}),
    "independent": (script("pettingzoo", joins=[1, 0], cut=[3, 6], dies=[NEVER, 4]), {"network__share": False}),
    "vdn": (script("pettingzoo", cut=[2, 4], dies=[NEVER, NEVER]), {"network__mixer": "vdn"}),
    "qmix": ({"factory": "examples.dragon:Dragon", "api": "mappo", "team_reward": "mean"}, {"network__mixer": "qmix"}),
}


@pytest.mark.parametrize(
    "case",
    [
        case if case["task"] == "vector" else slow(case)
        for case in in_pairs(task=TASKS, memory=FLAGS, noisy=FLAGS, dueling=FLAGS, layer_norm=FLAGS, has_bins=FLAGS)
    ],
)
def test_the_learners_agree(case):
    env, settings = TASKS[case["task"]]
    memory = {"network": GRU, "algorithm__batch_size": 2} if case["memory"] else {}
    agent = advance(agent_of(pqn_config(env, **memory, **settings)), 17)
    has_bins = case["has_bins"] and "network__mixer" not in settings
    head = HeadChoice("categorical", bins=13) if has_bins else HeadChoice()
    assert_agree(agent, head=head, **{name: case[name] for name in ("noisy", "dueling", "layer_norm")})


def test_the_key_alone_learns_the_lakes_values():
    config = {"env": {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}, "replay": {"rollout_steps": 16}}
    result = rlrun.train(config, {"train.steps": 51_200}, "run")
    assert (result.last_return, result.updates) == (1, 200 * 4 * 4)
    assert rlrun.load("run").q_values(0).max() == pytest.approx(0.99**5, abs=0.05)
    assert "target_sync" not in Path("run/config.yaml").read_text()
    rlrun.train("run/config.yaml", out="again")
    assert weights_of("again") == weights_of("run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "least"),
    [
        ({"env": team("TwoStep", "pettingzoo") | {"team_reward": "mean"}, "network": {"mixer": "qmix"}}, 7),
        ({"env": {"id": "popgym-RepeatFirstEasy-v0"}, "network": {"memory": "gru"}, "train": {"steps": 200_000}}, 0.3),
        ({"env": spiel("tic_tac_toe"), "network": {"hidden": [64]}}, 0.7),
    ],
)
def test_the_key_alone_serves_teams_memory_and_games(config, least):
    assert rlrun.train({"train": {"steps": 50_000}} | config, {"replay.rollout_steps": 32}).best_return >= least


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("algorithm.train_freq", 8),
        ("algorithm.target_tau", 0.5),
        ("algorithm.n_step", 3),
        ("algorithm.sequence_length", 4),
        ("algorithm.munchausen", True),
        ("replay.prioritized", True),
        ("replay.capacity", 5000),
        ("network.head.type", "quantile"),
    ],
)
def test_settings_that_cannot_apply(key, value):
    with pytest.raises(rlrun.ConfigError, match=f"{key}: cannot apply with replay.rollout_steps"):
        resolve(Settings({"env": CARTPOLE, "replay": {"rollout_steps": 8}}, {key: value}))


def test_epochs_need_rollouts():
    with pytest.raises(rlrun.ConfigError, match=r"algorithm\.epochs: needs replay\.rollout_steps"):
        resolve(Settings({"env": CARTPOLE, "algorithm": {"epochs": 2}}))
