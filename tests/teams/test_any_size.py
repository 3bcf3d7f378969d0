"""`network.agent_index: false`: one team's weights in a team of another size."""

import json
import runpy
import shutil
from contextlib import ExitStack

import numpy as np
import onnxruntime
import pytest
import torch
from pettingzoo.test import parallel_api_test

import rlrun
from examples.pursuit import Pursuit
from rlrun import ConfigError
from rlrun.evaluation.evaluator import Evaluator, open_eval_task
from rlrun.training.builder import selector_for
from tests.agents import agent_of
from tests.support import CARTPOLE, assert_resume_is_exact, metrics_of, run_cli, small_config
from tests.teams.sided import sided
from tests.teams.sized import TURNS, choir

SIDES = {"singers": ["singer_*"], "rivals": ["rival_*"]}
PINNED = {
    "env__num_envs": 2,
    "network__agent_index": False,
    "network__mixer": "none",
    "network__memory": "none",
    "network__last_action": False,
    "algorithm__munchausen": False,
    "algorithm__td_lambda": None,
    "algorithm__loss": "mse",
    "algorithm__gamma": 0.5,
    "algorithm__lr": 0.01,
    "algorithm__train_freq": 2,
    "train__steps": 800,
}
REMEMBERING = {"network__memory": "gru", "network__memory_size": 8, "network__last_action": True}
CUES = np.float32([[0, 1], [1, 0]])


def config_of(env, **overrides):
    return small_config(env, **PINNED | overrides)


def trained(env, out="run", **overrides):
    return rlrun.train(config_of(env, **overrides), out=out)


def warm_config(env, **overrides):
    config = config_of(env, train__init_from="run", **overrides)
    del config["network"]["agent_index"]
    return config


def earned(overrides, run="run"):
    return rlrun.evaluate(run, overrides, episodes=4).mean_return


@pytest.mark.parametrize("settings", [{}, {"network__mixer": "qmix", "backend": "torch"}, REMEMBERING])
def test_a_team_is_evaluated_with_more_agents_with_fewer_and_under_other_names(settings):
    result = trained(choir(), eval__env={"kwargs": {"n": 5}}, **settings)
    assert result.best_return == 5 * TURNS
    assert json.loads(run_cli("eval", "run", "env.kwargs.n=12", "--json").stdout)["mean_return"] == 12 * TURNS
    assert earned({"env.kwargs.n": 1}) == TURNS
    assert earned({"env.kwargs.n": 3, "env.kwargs.name": "alto", "eval.num_envs": 2}) == 3 * TURNS


@pytest.mark.parametrize("mixer", ["none", "vdn", "qmix"])
@pytest.mark.parametrize("form", ["sequence", "box"])
def test_a_set_of_the_others_grows_with_the_team(form, mixer):
    settings = {"network__mixer": mixer, **({"network__sets": True} if form == "box" else {"network__max_rows": 2})}
    assert trained(choir(form=form), eval__env={"kwargs": {"n": 4}}, **settings).best_return == 4 * TURNS
    assert earned({"env.kwargs.n": 6}) == 6 * TURNS
    assert earned({"env.kwargs.n": 2}) == 2 * TURNS
    assert rlrun.load("run").act(CUES[[1] * 5], agent="singer_5") == 1
    more = {"network__max_rows": 5} if form == "sequence" else {}
    warm = warm_config(choir(form=form, n=6), train__steps=200, network__mixer=mixer, **more)
    assert rlrun.train(warm, out="warm").best_return == 6 * TURNS


def test_a_larger_team_with_masks_and_deaths_plays_alike_under_both_selectors():
    env = {"factory": "examples.dragon:Dragon", "api": "mappo"}
    agent = agent_of(config_of(env, eval__env={"kwargs": {"knights": 6}}, **REMEMBERING))
    with ExitStack() as closers:
        task = open_eval_task(agent.config, closers, print, lanes=2)
        played = []
        for make_selector in (selector_for(agent.learner), None):
            evaluator = Evaluator(agent.config, task, agent.learner.network, 0, "test", make_selector)
            evaluator.open()
            played.append(list(evaluator.episodes(range(4))))
    assert agent.learner.name == "fused"
    assert played[0] == played[1]


def test_an_agent_that_is_alone_has_an_empty_set():
    trained(choir(form="box"), network__sets=True, train__steps=200)
    assert 0 <= earned({"env.kwargs.n": 1}) <= TURNS


def test_each_name_has_its_own_memory_frames_and_last_action():
    trained(choir(), network__frame_stack=2, train__steps=200, **REMEMBERING)
    policy = rlrun.load("run")
    first = policy.q_values(CUES[0], agent="singer_0")
    for agent in ("singer_1", "newcomer", 11):
        np.testing.assert_array_equal(policy.q_values(CUES[0], agent=agent), first)
        policy.act(CUES[1], agent=agent)
    second = policy.q_values(CUES[0], agent=1)
    assert not np.array_equal(second, first)
    policy.reset("newcomer")
    np.testing.assert_array_equal(policy.q_values(CUES[0], agent="newcomer"), first)
    np.testing.assert_array_equal(policy.q_values(CUES[0], agent=11), second)
    policy.reset()
    np.testing.assert_array_equal(policy.q_values(CUES[0], agent=11), first)
    with pytest.raises(ValueError, match="give `agent`"):
        policy.act(CUES[0])


def test_a_policy_without_a_past_needs_no_agent():
    trained(choir())
    assert rlrun.load("run").act_batch(CUES).tolist() == [0, 1]


def test_an_export_takes_no_agent():
    trained(choir(form="box"), network__sets=True, network__last_action=True)
    rows = CUES[[1] * 7]
    expected = rlrun.load("run").q_values(rows, agent="singer_7")
    for suffix in ("py", "mjs", "gd", "h", "cs", "onnx"):
        *signature, duty = rlrun.export("run", out=f"bot.{suffix}").signature
        assert "agent" not in "".join(signature)
        assert "any size" in duty
    assert runpy.run_path("bot.py")["score"]([], rows.ravel().tolist(), -1) == pytest.approx(expected, abs=1e-5)
    [q] = onnxruntime.InferenceSession("bot.onnx").run(["q"], {"obs": rows[None], "last_action": np.array([-1])})
    assert q[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("has_state", [False, True])
def test_a_warm_start_takes_the_agents_network_and_goes_on_playing_well(has_state):
    trained(choir(has_state=has_state), network__mixer="qmix")
    config = warm_config(choir(n=7, has_state=has_state), network__mixer="qmix", eval__every=100)
    network = agent_of(config).learner.network
    assert not network.config.agent_index
    np.testing.assert_array_equal(network.q_values(CUES), rlrun.load("run").network.q_values(CUES))
    rlrun.train(config, out="warm")
    assert {row["eval_return"] for row in metrics_of("warm") if "eval_return" in row} == {7 * TURNS}


def test_a_new_qmix_mixer_gives_the_team_the_value_that_the_old_one_did():
    def mean_value(network, value):
        agents = network.task.agents
        states = torch.randn((1000, agents), generator=torch.Generator().manual_seed(1))
        values = torch.full((1000 * agents, 1), value)
        return network.mixer(values, torch.ones(len(values)), None, states).mean().item()

    trained(choir(has_state=True), network__mixer="qmix")
    before = rlrun.load("run").network
    after = agent_of(warm_config(choir(n=7, has_state=True), network__mixer="qmix")).learner.network
    for value in (0.5, 2.0):
        assert mean_value(after, value) == pytest.approx(mean_value(before, value), rel=0.2)


def test_a_warm_start_under_other_names_keeps_the_mixer():
    trained(choir(), network__mixer="qmix", train__steps=200)
    network = agent_of(warm_config(choir(name="alto"), network__mixer="qmix")).learner.network
    assert torch.equal(network.mixer.from_state.weight, rlrun.load("run").network.mixer.from_state.weight)


def test_a_resume_is_exact_and_keeps_the_team():
    assert_resume_is_exact(config_of(choir(), network__mixer="qmix"))
    with pytest.raises(ConfigError, match=r"env.kwargs.n: cannot change"):
        rlrun.resume("whole", {"env.kwargs.n": 4})


def test_sides_change_in_size():
    larger = {"kwargs": {"n": 4, "rivals": 2}}
    result = trained(choir(SIDES, n=2, rivals=1), network__mixer="qmix", eval__env=larger, log__agent_returns=True)
    assert result.side_returns == {"singers": 4 * TURNS, "rivals": 2 * TURNS}
    judged = rlrun.evaluate("run", {"env.kwargs.n": 1, "env.kwargs.rivals": 3}, episodes=2)
    assert judged.agent_returns == dict.fromkeys(["singer_0", "rival_0", "rival_1", "rival_2"], TURNS)
    policy = rlrun.load("run")
    assert [policy.act(CUES[1], agent=agent) for agent in ("singer_9", "rival_9", 2)] == [1, 0, 0]
    assert policy.sides["singers"].act(CUES[1], agent=9) == 1
    with pytest.raises(ValueError, match=r"policy.sides\[SIDE\]"):
        policy.act(CUES[1], agent=9)

    warm = warm_config(choir(SIDES, n=1, rivals=3), network__mixer="qmix", train__steps=200)
    assert rlrun.train(warm, out="warm").side_returns == {"singers": TURNS, "rivals": 3 * TURNS}
    met = rlrun.match("run", "random", run="warm", games=4)
    assert met.side_returns == {"singers": TURNS, "rivals": 3 * TURNS}
    played = rlrun.evaluate("warm", {"env.played_by.rivals": "run", "env.kwargs.rivals": 5}, episodes=2)
    assert played.side_returns == {"singers": TURNS, "rivals": 5 * TURNS}


def test_sides_that_are_given_by_index_keep_their_networks():
    trained(choir({"singers": [0, 1, 2], "rivals": [3]}, rivals=1))
    smaller = {"env.kwargs.n": 1, "env.kwargs.rivals": 2, "eval.env.sides": {"singers": [0], "rivals": [1, 2]}}
    assert rlrun.evaluate("run", smaller, episodes=2).side_returns == {"singers": TURNS, "rivals": 2 * TURNS}


def test_a_team_without_sides_plays_a_side_of_other_names():
    trained(choir(name="alto"))
    result = trained(choir(SIDES, n=5, rivals=1), out="rivals", env__played_by={"singers": "run"})
    assert result.side_returns == {"singers": 5 * TURNS, "rivals": TURNS}


def test_the_sets_of_sides_get_more_room_in_a_warm_start():
    trained(choir(SIDES, n=2, rivals=1, form="sequence"), network__max_rows=2)
    warm = warm_config(choir(SIDES, n=3, rivals=2, form="sequence"), network__max_rows=4, train__steps=200)
    assert rlrun.train(warm, out="warm").side_returns == {"singers": 3 * TURNS, "rivals": 2 * TURNS}


def test_a_network_that_is_told_who_acts_refuses_another_team_by_name():
    told = {"network__agent_index": True, "train__steps": 200}
    trained(choir(), **told)
    for refused in (
        lambda: earned({"env.kwargs.n": 4}),
        lambda: earned({"env.kwargs.name": "alto"}),
        lambda: rlrun.train(warm_config(choir(n=2)), out="warm"),
        lambda: trained(choir(n=2), "warm", train__init_from="run"),
        lambda: trained(choir(SIDES, n=4, rivals=1), "sides", env__played_by={"singers": "run"}),
        lambda: trained(choir(SIDES, n=2, rivals=1), "sides", env__played_by={"singers": "run"}),
        lambda: rlrun.load("run").act(CUES[0], agent=3),
    ):
        with pytest.raises((ConfigError, ValueError), match=r"network.agent_index: false"):
            refused()
        shutil.rmtree("warm", ignore_errors=True)


@pytest.mark.parametrize("form", ["flat", "box"])
def test_an_observation_that_grows_with_the_team_is_refused(form):
    trained(choir(form=form), train__steps=200)
    with pytest.raises(ConfigError, match=r"env: .* grows with the team, .* network.sets"):
        earned({"env.kwargs.n": 4})
    with pytest.raises(ConfigError, match=r"train.init_from: .* grows with the team"):
        rlrun.train(warm_config(choir(form=form, n=2)), out="warm")


@pytest.mark.parametrize(
    ("env", "settings", "problem"),
    [
        (CARTPOLE, {}, "needs a team"),
        (choir(), {"network__share": False}, "share: false"),
        (sided("Chase", sides={}), {}, "differ in their spaces"),
        (sided("Chase", sides={"one": [0, 1], "other": [2, 3, 4]}), {}, "differ in their spaces"),
        ({"id": "classic/tictactoe-v3", "api": "turn-based"}, {}, "turn-based game"),
    ],
)
def test_what_cannot_go_without_the_index_is_refused(env, settings, problem):
    with pytest.raises(ConfigError, match=f"network.agent_index: .*{problem}"):
        trained(env, **settings)


@pytest.mark.parametrize("as_set", [False, True])
def test_the_pursuit_example_follows_its_api_and_plays_with_more_pursuers(as_set):
    parallel_api_test(Pursuit(as_set=as_set))
    env = {"factory": "examples.pursuit:Pursuit", "api": "pettingzoo", "kwargs": {"as_set": as_set}}
    trained(env, train__steps=200)
    result = rlrun.evaluate("run", {"env.kwargs.pursuers": 12, "log.agent_returns": True}, episodes=1)
    assert len(result.agent_returns) == 12


def test_a_catch_takes_two_pursuers():
    game = Pursuit(pursuers=3, evaders=2)
    game.reset(seed=0)
    game.pursuers[:] = [(0, 0), (15, 1), (8, 8)]
    game.evaders[:] = [(0, 1), (8, 8)]
    assert list(game.step(dict.fromkeys(game.agents, 0))[1].values()) == [0.5, 0.5, 0]
