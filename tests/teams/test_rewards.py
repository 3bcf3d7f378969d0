"""A team's rewards, successes and random actions, where its agents leave early or oppose each other."""

from typing import ClassVar

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import rlrun
from rlrun import ConfigError
from rlrun.evaluation import check
from tests.agents import advance, small_agent
from tests.support import episodes_of, small_config
from tests.teams.games import NEVER, script, team

FORAGING = {"id": "Foraging-8x8-2p-2f-coop-v3", "api": "gymnasium-team"}


@pytest.fixture(autouse=True)
def _few_steps(monkeypatch):
    monkeypatch.setattr(check, "MOST_STEPS", 200)
    monkeypatch.setattr(check, "SECONDS", 600)


def game(name, **kwargs):
    return {"factory": f"{__name__}:{name}", "api": "pettingzoo", "kwargs": kwargs}


def texts_of(config):
    events = []
    rlrun.train(config, listener=events.append)
    return "\n".join(getattr(event, "text", "") for event in events)


class Leavers(ParallelEnv):
    """Agent i terminates after `stays[i]` steps, and reports `successes[i]` then."""

    metadata: ClassVar = {}

    def __init__(self, stays=(1, 3), successes=None, names="abcd"):
        self.possible_agents = list(names[: len(stays)])
        self.stays = dict(zip(names, stays, strict=False))
        self.successes = dict(zip(names, successes or (), strict=False))

    def observation_space(self, agent):
        return spaces.Discrete(9)

    def action_space(self, agent):
        return spaces.Discrete(8)

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {}

    def pay(self, actions):
        return dict.fromkeys(actions, 0.0)

    def step(self, actions):
        self.t += 1
        over = {name: self.t == self.stays[name] for name in actions}
        self.agents = [name for name in actions if not over[name]]
        infos = {name: {"is_success": self.successes.get(name) if over[name] else None} for name in actions}
        return dict.fromkeys(actions, self.t), self.pay(actions), over, dict.fromkeys(actions, False), infos


class SettledLater(Leavers):
    def pay(self, actions):
        return {"a": [0.5, 0, 1][self.t - 1], "b": 0}


class Tag(Leavers):
    """The prey, c, escapes by action 7 alone."""

    def __init__(self, cost=0, bonus=0):
        super().__init__((1, 1, 1))
        self.shift = bonus - cost

    def pay(self, actions):
        caught = float(actions["c"] != 7)
        return {name: self.shift + (-caught if name == "c" else caught) for name in actions}


class PaidInTurn(Leavers):
    def pay(self, actions):
        return {name: float(name == "ab"[self.t % 2]) * (1 + (actions["a"] == actions["b"])) for name in actions}


class Copies(Leavers):
    def pay(self, actions):
        return dict.fromkeys(actions, float(sum(actions.values()) % 2))

    def get_state(self):
        return [self.t]


class CopiesWithState(Copies):
    state = Copies.get_state


class PlainMappo:
    """Agent i is paid for action i. `bad_transition` marks the third step as a time-out if `times_out`."""

    action_space: ClassVar = [spaces.Discrete(2)] * 2

    def __init__(self, times_out=False):
        self.info = {"bad_transition": True} if times_out else {}

    def reset(self):
        self.t = 0
        return np.zeros((2, 3))

    def step(self, actions):
        self.t += 1
        rewards, done = np.equal(actions, [0, 1])[:, None], self.t == 3
        return [np.zeros((2, 3)), rewards, np.full(2, done), [self.info if done else {}] * 2]


def test_a_reward_after_an_agent_has_left_counts_for_its_last_step():
    ring = advance(small_agent(game("SettledLater")), 6).source.replay.ring
    assert ring.reward[[0, 4], 0] == pytest.approx([0.5 + 0.9**2] * 2)


def test_a_death_in_one_lane_changes_no_draw_of_another():
    def actions(dies):
        agent = small_agent(script("mappo", dies=[NEVER] * 2) | {"num_envs": 3}, algorithm__epsilon=1)
        agent.source.task.copies.first.env.env.dies[0] = dies
        return advance(agent, 40).source.replay.ring.action[:120].reshape(40, 3, 2)

    with_death, without = actions(1), actions(NEVER)
    assert np.array_equal(with_death[:, 1:], without[:, 1:]) and np.array_equal(with_death[..., 1], without[..., 1])
    assert not np.array_equal(with_death, without)


@pytest.mark.parametrize(
    ("successes", "rate"),
    [([True, True, True, False], 0.75), ([True, True, True, None], 0.75), ([False, False, False, True], 0.25)],
)
def test_agents_that_leave_early_keep_their_success(successes, rate):
    config = small_config(game("Leavers", stays=[1, 1, 2, 4], successes=successes), train__steps=11)
    rlrun.train(config, out="run")
    rlrun.resume("run", {"train.steps": 16})
    assert [row["success"] for row in episodes_of("run")] == [rate] * 4
    assert rlrun.evaluate("run").success_rate == rate


@pytest.mark.parametrize("kwargs", [{}, {"cost": 2}, {"bonus": 1}])
def test_opposing_sides_are_refused_under_a_mixer_and_train_without(kwargs):
    with pytest.raises(ConfigError, match=r"network.mixer: a gains where c loses.*`network.mixer: none`"):
        small_agent(game("Tag", **kwargs), network__mixer="vdn")
    assert "a gains where c loses" in rlrun.check(small_config(game("Tag", **kwargs), network__mixer="vdn")).problems[0]
    assert advance(small_agent(game("Tag", **kwargs)), 5).counters.episodes == 5


def test_agents_that_are_paid_in_turn_are_one_side():
    assert advance(small_agent(game("PaidInTurn", stays=[6, 6]), network__mixer="vdn"), 6).counters.episodes == 1


@pytest.mark.parametrize(("name", "rule", "is_named"), [("Copies", "sum", 1), ("Copies", "mean", 0), ("Tag", "sum", 0)])
def test_copies_of_one_reward_are_named(name, rule, is_named):
    config = small_config(game(name), env__team_reward=rule, train__steps=60)
    assert "\n".join(rlrun.check(config).warnings).count("env.team_reward: mean") == is_named
    assert texts_of(config).count("env.team_reward: mean") == is_named


@pytest.mark.parametrize("name", ["Copies", "CopiesWithState"])
def test_qmix_says_when_it_reads_the_observations(name):
    config = small_config(game(name), network__mixer="qmix", train__steps=10)
    for text in ("\n".join(rlrun.check(config).warnings), texts_of(config)):
        assert ("joined observations" in text and "state(), which can return get_state()" in text) == (name == "Copies")


def test_weights_for_agents_in_another_order_name_both_orders():
    rlrun.train(small_config(game("Leavers"), train__steps=10), out="run")
    with pytest.raises(ConfigError, match=r"agents \['a', 'b'\], and .* lists them in the order \['b', 'a'\]"):
        rlrun.train(small_config(game("Leavers", names="ba"), train__init_from="run"))


def test_foraging_with_only_an_id_is_truncated_at_its_limit_and_terminates_when_the_food_is_gone():
    agent = advance(small_agent(FORAGING), actions=[0] * 99)
    assert agent.counters.episodes == 1 and not agent.source.replay.ring.terminal.any()
    agent.source.task.copies.first.env.env.unwrapped.field[:] = 0
    assert advance(agent, actions=[0]).source.replay.ring.terminal.any()


@pytest.mark.parametrize("api", ["mappo", "pettingzoo", "gymnasium-team"])
def test_check_says_when_every_episode_terminates_at_one_step(api):
    env = script(api, dies=[4, 4], cut=[NEVER] * 2)
    (warning,) = rlrun.check(small_config(env)).warnings
    assert "every episode terminates at step 4" in warning and "`env.max_episode_steps: 4`" in warning
    assert not rlrun.check(small_config(env | {"max_episode_steps": 4, "limit_is_truncation": True})).warnings


@pytest.mark.parametrize("times_out", [False, True])
def test_the_plain_form_of_mappo_trains(times_out):
    env = team("PlainMappo", times_out=times_out) | {"factory": f"{__name__}:PlainMappo"}
    assert advance(small_agent(env), 3).source.replay.ring.terminal.any() != times_out
    config = small_config(env, algorithm__gamma=0, algorithm__lr=0.02, train__steps=300)
    assert rlrun.train(config, out="run").last_return == 6
    assert rlrun.load("run", last=True).act(np.zeros(3), agent=1) == 1
