"""`network.branching`: a head for each dimension of an action."""

import json
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces

import rlrun
from rlrun import ConfigError, RunError, UserError
from rlrun.actions.sets import Branched, Fixed
from rlrun.spaces.actions import ActionSpec
from tests.agents import advance, small_agent, stored
from tests.support import game, small_config, weights_of


class Dials(gym.Env):
    """Pays for each dial that is set to the number shown, less a start of 1. Some choices are illegal at each step."""

    observation_space = spaces.Discrete(2)

    def __init__(self, sizes=(3, 4), layout="joined", length=5):
        self.action_space, self.layout, self.length = (
            spaces.MultiDiscrete(sizes, start=[1] * len(sizes)),
            layout,
            length,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show()

    def show(self):
        self.shown = int(self.np_random.integers(2))
        self.masks = tuple(np.arange(size) != self.np_random.integers(2, size) for size in self.action_space.nvec)
        if self.layout == "combinations":
            return self.shown, {"action_mask": np.logical_and.outer(*self.masks)}
        if self.layout == "dead end" and self.count == self.length:
            self.masks[1][:] = False
        mask = np.concatenate(self.masks) if self.layout == "joined" else self.masks
        return self.shown, {"action_mask": mask} if self.layout else {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert not self.layout or all(mask[choice - 1] for mask, choice in zip(self.masks, action, strict=True))
        self.count, reward = self.count + 1, float(np.mean(action - 1 == self.shown))
        obs, info = self.show()
        return obs, reward, False, self.count == self.length, info


def dials(**kwargs):
    return {"factory": f"{__name__}:Dials", "kwargs": kwargs}


BRANCHED = Branched(ActionSpec(sizes=(2, 3), starts=(0, 0), shape=(2,), branched=True))


def test_an_actions_value_is_the_mean_of_its_choices():
    values = torch.tensor([[1.0, 9, 4, 2, 8]]).unsqueeze(2)
    assert BRANCHED.gather(values, torch.tensor([0, 1])).item() == 1.5
    assert BRANCHED.best(values[..., 0], None).tolist() == [1, 2]
    assert BRANCHED.best(values[..., 0], torch.tensor([[1, 1, 1, 1, 0]]).bool()).tolist() == [1, 0]


def test_the_munchausen_policy_is_the_one_over_all_combinations():
    q, tau = torch.tensor([[0.1, 0.9, 0.4, 0.2, 0.8]]), 0.3
    legal = torch.tensor([[1, 1, 1, 0, 1]]).bool()
    pairs = torch.tensor(list(product(range(2), range(2, 5))))
    flat_q = q[:, pairs].mean(dim=2)
    fixed = Fixed(ActionSpec(sizes=(6,), starts=(0,)))
    flat, own = fixed.log_policy(flat_q, legal[:, pairs].all(dim=2), tau), BRANCHED.log_policy(q, legal, tau)
    assert BRANCHED.log_chance(own, torch.tensor([1, 2])).item() == pytest.approx(flat[0, 5].item())
    soft = fixed.soft_value(flat_q.unsqueeze(2), flat, None, tau).item()
    assert BRANCHED.soft_value(q.unsqueeze(2), own, legal, tau).item() == pytest.approx(soft)


@pytest.mark.slow
def test_more_combinations_than_an_integer_holds_are_learned_and_resumed():
    settings = {
        "algorithm__gamma": 0,
        "algorithm__train_freq": 1,
        "algorithm__batch_size": 128,
        "replay__capacity": 9000,
    }
    config = small_config(dials(sizes=[11] * 20), env__num_envs=3, eval__num_envs=2, train__steps=6000, **settings)
    assert rlrun.train(config, out="whole").backend == "fused"
    policy = rlrun.load("whole", last=True)
    assert policy.q_values(0).shape == (220,)
    assert np.mean([policy.act(shown, mask=[True] * 220) == shown + 1 for shown in (0, 1)]) > 0.9
    assert policy.act(0, mask=np.arange(220) % 11 == 7).tolist() == [8] * 20
    assert yaml.safe_load(Path("whole/config.yaml").read_text())["network"]["branching"] is True
    rlrun.train(config, {"train.steps": 333}, out="run")
    assert rlrun.resume("run", {"train.steps": 6000}).exact_resume
    assert weights_of("run") == weights_of("whole")
    assert rlrun.evaluate("run").mean_return > 4
    with pytest.raises(UserError, match=r"network\.branching has 672,749"):
        rlrun.collect("run", out="Data")


@pytest.mark.parametrize("layout", [None, "joined", "tuple"])
def test_exploration_reaches_every_legal_choice_of_each_dimension(layout):
    agent = advance(small_agent(dials(layout=layout), network__branching=True, algorithm__epsilon=1), 300)
    taken = agent.source.replay.ring.action[stored(agent)[0]]
    assert {*map(tuple, taken.tolist())} == {*product(range(3), range(4))} - {(2, n) for n in range(4) if layout}


def test_each_dimension_explores_by_itself():
    agent = advance(small_agent(dials(sizes=[9, 9], layout=None), network__branching=True, algorithm__epsilon=0.5), 400)
    ring, (slots, _) = agent.source.replay.ring, stored(agent)
    greedy = agent.learner.network.q_values(ring.obs[slots, 0]).reshape(-1, 2, 9).argmax(axis=2)
    assert (ring.action[slots] != greedy).all(axis=1).mean() == pytest.approx((0.5 * 8 / 9) ** 2, abs=0.06)


def paid_for_the_last_dial(obs, action, reward, next_obs, terminated):
    return action[-1]


@pytest.mark.slow
@pytest.mark.parametrize("env", [dials(), game("AnyTeam", action="multi") | {"api": "gymnasium-team"}])
def test_workers_shaping_and_the_torch_learner_take_branches(env):
    shaping = [{"type": "function", "function": f"{__name__}:paid_for_the_last_dial"}]
    config = small_config(env, network__branching=True, shaping=shaping, backend="torch", train__steps=150)
    agent = advance(small_agent(env, network__branching=True, shaping=shaping), 30)
    ring, (slots, _) = agent.source.replay.ring, stored(agent)
    last_start = agent.source.task.spec.members[0].action.starts[-1]
    assert (ring.reward[slots] == ring.action[slots, 1::2] + last_start).all()
    for workers in (0, 1):
        rlrun.train(config, {"env.workers": workers}, out=f"run{workers}")
    assert weights_of("run0") == weights_of("run1")


def test_collect_and_check_take_branches(monkeypatch):
    config = small_config(dials(), network__branching=True, train__steps=1)
    rlrun.train(config, out="run")
    rlrun.collect("run", out="Data", episodes=1, epsilon=1)
    for line in map(json.loads, Path("Data/episode_00000.jsonl").read_text().splitlines()[:-1]):
        assert line["Actions"] in ([0, 1, 2, 4, 5, 6], [0, 1, 3, 4, 5, 7]) and line["SelectedAction"] in line["Actions"]
        assert line["Reward"] == np.mean(np.equal(divmod(line["SelectedAction"], 4), np.argmax(line["State"])))
    monkeypatch.setattr("rlrun.evaluation.check.MOST_STEPS", 50)
    found = rlrun.check(config)
    assert found.spaces["actions"] == "a head for each of the sizes [3, 4], with a mask"
    assert found.copies_agree and not found.problems


@pytest.mark.parametrize(
    ("env", "settings", "error", "problem"),
    [
        (game("AnySpace"), {}, ConfigError, "needs MultiDiscrete"),
        (game("AnySpace", action="huge"), {"network__branching": False}, ConfigError, "10,000 combinations"),
        (dials(), {"network__last_action": True}, ConfigError, r"last_action.*network\.branching"),
        (dials(layout="combinations"), {}, RunError, r"network\.branching needs a mask for each dimension"),
        (dials(layout="dead end"), {}, RunError, "no legal action where it was truncated"),
    ],
)
def test_what_cannot_branch_is_refused_by_name(env, settings, error, problem):
    with pytest.raises(error, match=problem):
        rlrun.train(small_config(env, **{"network__branching": True} | settings))
