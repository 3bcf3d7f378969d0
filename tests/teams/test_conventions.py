"""`api: smac`, one reward for a team, and plain arrays in `api: mappo`."""

import csv
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import rlrun
from rlrun import ConfigError, RunError
from tests.agents import advance, small_agent
from tests.support import small_config
from tests.teams.games import script
from tests.teams.test_adapters import transitions


def env(name, api="smac", **kwargs):
    return {"factory": f"tests.teams.conventions:{name}", "api": api, "kwargs": kwargs}


def returns_of(config, **settings):
    """Gives the return that the check, the log of training and an evaluation report."""
    config = small_config(config, train__steps=40, **settings)
    rlrun.train(config, out="run")
    logged = {float(row["return"]) for row in csv.DictReader(Path("run/episodes.csv").read_text().splitlines())}
    return rlrun.check(config).random_return, *logged, *set(rlrun.evaluate("run", episodes=3).returns)


@pytest.mark.parametrize(
    ("battle", "last_discount"),
    [
        (env("Battle"), 0),
        (env("Battle", dead=[0, 0, 0]), 0),
        (env("Battle", ending={"episode_limit": True}), 0.9),
        (env("Battle") | {"limit_is_truncation": True}, 0.9),
        (env("WrappedBattle"), 0),
        (env("WrappedBattle", truncates=True), 0.9),
    ],
)
def test_each_learner_gets_the_whole_reward_and_a_time_out_keeps_its_value(battle, last_discount):
    steps = {(t, t + 1): (3, 0.9 if t < 3 else last_discount) for t in range(4)}
    alone = transitions(advance(small_agent(battle, network__mixer="none"), 4))
    assert alone == {(agent, *step): paid for agent in range(2) for step, paid in steps.items()}
    mixed = transitions(advance(small_agent(battle, network__mixer="vdn"), 4))
    assert mixed == {(0, *step): paid for step, paid in steps.items()}


def test_the_state_and_a_dead_agents_no_op_are_stored():
    ring = advance(small_agent(env("Battle"), network__mixer="qmix"), 4).source.replay.ring
    assert ring.global_state[:4, 0, 0].tolist() == [10, 11, 12, 13]
    assert ring.legal[:4, 0].tolist() == [[0, 1, 1]] * 2 + [[1, 0, 0]] * 2


def test_without_a_common_reward_each_agent_has_its_own():
    battle = env("WrappedBattle", common_reward=False)
    assert transitions(advance(small_agent(battle, network__mixer="none"), 4))[1, 0, 1] == (2, 0.9)
    assert returns_of(battle) == (12, 12, 12)


@pytest.mark.parametrize(
    ("team", "team_reward", "total"),
    [
        (env("Battle"), "sum", 12),
        (env("Battle"), "mean", 12),
        (env("OneReward", "gymnasium-team"), "sum", 15),
        (env("OneReward", "gymnasium-team", reward=[3]), "mean", 15),
    ],
)
def test_one_reward_is_reported_once(team, team_reward, total):
    assert returns_of(team, env__team_reward=team_reward) == (total, total, total)


def test_an_agent_that_left_is_credited_with_the_teams_later_reward():
    team = env("OneReward", "gymnasium-team")
    alone = transitions(advance(small_agent(team, network__mixer="none"), 5))
    # Agent 0 dies in step 2, and the three steps after it pay 3 * (0.9 + 0.81 + 0.729).
    assert alone == {(0, 0, 1): (3, 0.9), (0, 1, 2): (10.317, 0)} | {(1, t, t + 1): (3, 0.9) for t in range(5)}
    assert transitions(advance(small_agent(team, network__mixer="vdn"), 5)) == {
        (0, t, t + 1): (3, 0.9) for t in range(5)
    }


@pytest.mark.parametrize(
    ("team", "message"),
    [
        (env("Battle", spoil=[1, False]), "got a list of 2, and expected (reward, terminated, info) or (obs, reward"),
        (env("Battle", spoil=[[1, 2], False, {}]), "expected one value for the team, as in the first step"),
        (env("Battle", spoil=[None, False, {}]), "rewards: got None, and expected one value"),
        (env("Battle", spoil=[1, False, 3]), "info: got 3, and expected a dict"),
        (env("Battle", dead=1), "a row of get_avail_actions(): got 1, and expected a 0 or 1 for each action"),
        (env("OneReward", "gymnasium-team", spoil={"at1": [1, 2]}), "rewards: got a list of 2, and expected one value"),
    ],
)
def test_a_broken_convention_is_named(team, message):
    with pytest.raises(RunError, match=re.escape(message)):
        advance(small_agent(team), 4)


@pytest.mark.parametrize(
    ("team", "message"),
    [
        ({"id": "3m", "api": "smac"}, "env.id: a smac environment is named by a `factory`"),
        (script("mappo") | {"api": "smac"}, "which has no `get_obs`"),
        (
            env("OneReward", "gymnasium-team", reward=[1, 2, 3]),
            "no gymnasium-team environment: rewards: got a list of 3",
        ),
    ],
)
def test_refusals(team, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        small_agent(team)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The environment takes")
def test_a_smac_team_learns_in_workers_resumes_and_is_loaded_and_exported():
    config = {
        "env": env("Signals") | {"num_envs": 4},
        "network": {"mixer": "qmix", "memory": "none"},
        "algorithm": {"gamma": 0.5},
    }
    found = rlrun.check(config)
    assert found.follows_seed and not found.problems and not found.warnings
    rlrun.train(config, {"train.steps": 6000, "env.workers": 2, "eval.episodes": 10}, "run")
    assert rlrun.resume("run", {"train.steps": 6200}).exact_resume
    result = rlrun.evaluate("run", episodes=20)
    assert (result.mean_return, result.success_rate) == (5, 1)
    rlrun.export("run", out="bot.py")
    policy, choose = rlrun.load("run"), runpy.run_path("bot.py")["choose"]
    for signal, obs in enumerate(np.eye(2)):
        assert policy.act(obs, [1, 1, 0], agent=2) == choose(obs, 2, [1, 1, 0]) == signal


def test_a_smac_team_draws_itself_if_it_can():
    rlrun.train(small_config(env("DrawnSignals"), train__steps=10), out="run")
    assert not Path("frames").exists()
    rlrun.evaluate("run", render=True)
    assert set(Path("frames").read_text().split()) == set("012345")
    with pytest.warns(match="has no render mode"):
        rlrun.evaluate("run", {"env.factory": env("Signals")["factory"]}, render=True)


@pytest.mark.parametrize("widths", [[1, 1], [2, 2], [1, 3]])
@pytest.mark.parametrize("form", ["tuple", "list"])
def test_mappos_full_form_takes_arrays_as_it_takes_dicts(form, widths):
    teams = (env("Arrays", "mappo", form=form, widths=widths), script("mappo", widths=widths))
    arrays, dicts = (advance(small_agent(team, network__mixer="qmix"), 8).source.replay.ring for team in teams)
    for field in ("obs", "legal", "alive", "reward", "global_state"):
        assert np.array_equal(getattr(arrays, field), getattr(dicts, field))


@pytest.mark.parametrize("agents", [2, 3])
@pytest.mark.parametrize("form", ["tuple", "list", "array"])
def test_mappos_plain_form_takes_any_sequence_of_arrays(form, agents):
    team = env("Plain", "mappo", form=form, agents=agents)
    ring = advance(small_agent(team, network__mixer="qmix"), 3).source.replay.ring
    assert ring.obs[2].tolist() == [[agent, 2, 1] for agent in range(agents)]
    assert ring.global_state[2, 0].tolist() == [2, 1]
