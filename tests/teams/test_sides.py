"""Sides: what each learns, who plays the others, what is logged, and how a run goes on."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest

import rlrun
from rlrun import ConfigError
from rlrun.errors import RunError
from tests.agents import small_agent
from tests.support import assert_resume_is_exact, episodes_of, metrics_of, pqn_config, small_config, weights_of
from tests.teams.sided import Failing, Unlike, sided

SCRIPTS = "tests.teams.sided"
SEQUENCES = {"algorithm__n_step": None, "algorithm__td_lambda": 0.6, "algorithm__sequence_length": 4}


def trained(env, out="run", **overrides):
    return rlrun.train(small_config(env, **overrides), out=out)


def rings_after(steps, env, **overrides):
    agent = small_agent(env, **overrides)
    for _ in range(steps):
        agent.source.collect(1)
    return [side.source.replay.ring for side in agent.sides]


@pytest.mark.parametrize(
    ("mixer", "backend"), [("none", "fused"), ("vdn", "fused"), ("qmix", "fused"), ("qmix", "torch")]
)
def test_the_prey_escapes_while_the_hunters_learn_too(mixer, backend):
    result = trained(sided("Tag"), network__mixer=mixer, backend=backend)
    assert result.backend == backend
    policy = rlrun.load("run")
    assert policy.act(0, agent="prey_0") == policy.act(0, agent=2) == 7
    assert result.side_returns["prey"] == 0
    assert rlrun.load("run", last=True).q_values(0, agent="prey_0") == pytest.approx([-1] * 7 + [0], abs=0.25)
    assert [side.network.config.mixer for side in policy.sides.values()] == [mixer, "none"]


def test_sides_whose_rewards_differ_by_seven_orders_both_learn():
    result = trained(sided("Stakes"), network__mixer="vdn", algorithm__reward_scale="auto")
    assert result.side_returns == {"hunters": 2e4, "prey": 1e-3}
    assert rlrun.load("run", last=True).q_values(0, agent="prey_0")[7] == pytest.approx(1e-3, rel=0.1)


def test_a_side_that_sees_images_learns_beside_one_that_steers():
    trained(sided("Unlike"), train__steps=1500, network__action_bins="auto", algorithm__lr=3e-3)
    policy = rlrun.load("run", last=True)
    for cue in (0, 1):
        assert policy.act(Unlike.seen("hunter", cue), agent="hunter_1") == cue
        steering = policy.act(Unlike.seen("prey", cue), agent="prey_0")
        assert steering == pytest.approx([2 * cue - 1, 1 - 2 * cue], abs=0.5)
    assert [side.network.task.observation.kind for side in policy.sides.values()] == ["frames", "vector"]
    assert rlrun.train("run/config.yaml", {"train.steps": 10}, out="again").steps == 10


def test_a_side_that_sees_a_set_learns_beside_one_that_sees_codes_and_both_start_a_new_run():
    trained(sided("Crowded"), network__mixer="vdn")
    assert trained(sided("Crowded"), out="warm", train__steps=10, train__init_from="run").side_returns["prey"] == 0
    hunters, prey = (side.network.task.observation for side in rlrun.load("warm").sides.values())
    assert (len(hunters.sets), hunters.has_codes, len(prey.sets), prey.has_codes) == (1, False, 0, True)


def test_masks_from_a_method_or_with_padding_bind_every_side():
    """Both games refuse an illegal action."""
    assert trained(sided("AskedForMasks", played_by={"prey": "random"}), train__steps=200).steps == 200
    sides = {"pair": [0, 1], "last": 2}
    assert trained(sided("Padded", sides, api="mappo"), out="both").side_returns == {"pair": 2, "last": 2}
    result = trained(sided("Padded", sides, {"last": "both"}, "mappo"), out="pair")
    assert result.side_returns == {"pair": 2, "last": 2}


def test_two_sides_learn_while_a_third_is_played():
    env = sided("Stakes", {"first": 0, "second": 1, "prey": 2}, {"prey": f"{SCRIPTS}:escape"}, high=1, low=5)
    result = trained(env, network__mixer="qmix")
    assert result.side_returns == rlrun.evaluate("run").side_returns == {"first": 1, "second": 1, "prey": 5}
    assert result.best_return == 2


def test_each_side_stores_its_own_agents_and_rewards():
    """The hunters get 1 + 2, then 2 and 2. The prey gets -4 each time."""
    hunters, prey = rings_after(3, sided("Ledger"), network__mixer="vdn")
    assert hunters.reward[:3].tolist() == [[3], [2], [2]]
    assert hunters.alive[:3].tolist() == [[True, True], [False, True], [False, True]]
    assert prey.reward[:3].tolist() == [[-4]] * 3
    assert hunters.terminal[:3].tolist() == prey.terminal[:3].tolist() == [[False], [False], [True]]


def test_the_sides_explore_independently():
    hunters, prey = rings_after(200, sided("Tag"), algorithm__epsilon=1)
    assert np.mean(hunters.action[hunters.starts, 0] == prey.action[prey.starts, 0]) < 0.25


@pytest.mark.parametrize(("rule", "hunters"), [("sum", 7), ("mean", 5.5)])
@pytest.mark.parametrize("played_by", [{}, {"prey": "random"}, {"hunters": "random"}])
def test_the_logs_have_each_sides_and_each_agents_return(rule, hunters, played_by):
    """Under `mean` the hunters get (1 + 2) / 2, and then 2 twice."""
    env = sided("Ledger", played_by=played_by) | {"team_reward": rule}
    result = trained(env, train__steps=120, log__agent_returns=True)
    sides, agents = {"hunters": hunters, "prey": -12}, {"hunter_0": 1, "hunter_1": 6, "prey_0": -12}
    learned = sum(own for side, own in sides.items() if side not in played_by)
    row, episode, evaluation = metrics_of("run")[-1], episodes_of("run")[0], rlrun.evaluate("run", episodes=2)
    assert row["side_returns"] == row["eval_side_returns"] == result.side_returns == evaluation.side_returns == sides
    assert row["agent_returns"] == row["eval_agent_returns"] == evaluation.agent_returns == agents
    assert row["return"] == episode["return"] == result.best_return == evaluation.mean_return == learned
    assert (episode["side_returns.hunters"], episode["agent_returns.hunter_1"]) == (hunters, 6)


def test_a_team_without_sides_logs_its_agents_returns_on_request_alone():
    trained(sided("Ledger", sides={}), train__steps=6, log__agent_returns=True)
    assert metrics_of("run")[-1]["agent_returns"] == {"hunter_0": 1, "hunter_1": 6, "prey_0": -12}
    assert trained(sided("Ledger", sides={}), out="plain", train__steps=6).side_returns is None
    assert list(episodes_of("plain")[0]) == ["step", "lane", "length", "return", "shaped_return", "success"]


def test_one_sides_success_is_not_the_others():
    for side, rate in (("hunters", 1), ("prey", 0)):
        trained(sided("Ledger", played_by={side: "random"}), out=side, train__steps=6)
        assert rlrun.evaluate(side, episodes=2).success_rate == rate


def test_an_episode_that_evaluation_stops_has_its_sides_returns_so_far():
    trained(sided("Ledger", played_by={"prey": "random"}), train__steps=6)
    assert rlrun.evaluate("run", {"eval.max_episode_steps": 2}).side_returns == {"hunters": 5, "prey": -8}


def test_names_stay_text_in_the_table_and_through_a_resume():
    sides = {"=1+1,<b>": ['=a,"b"', "<i>[0]"], "prey": "prey_0"}
    trained(sided("Named", sides=sides), train__steps=20, log__agent_returns=True)
    rlrun.resume("run", {"train.steps": 40})
    header, *rows = csv.reader(Path("run/episodes.csv").read_text().splitlines())
    assert header[5:8] == ["side_returns.=1+1%2C<b>", "side_returns.prey", "agent_returns.=a%2C%22b%22"]
    assert {len(row) for row in rows} == {len(header)} == {10}
    assert list(metrics_of("run")[-1]["side_returns"]) == list(sides)


def test_agents_without_names_are_listed_and_asked_for_by_index():
    trained(sided("Unnamed", {"first": 0, "rest": [1, 2]}, {"first": "random"}, "gymnasium-team"))
    policy = rlrun.load("run")
    assert [policy.act(0, agent=agent) for agent in (1, 2)] == [1, 2]
    with pytest.raises(ValueError, match="there is no agent 0"):
        policy.act(0, agent=0)


def test_a_function_or_an_earlier_run_plays_a_side():
    assert trained(sided("Tag", played_by={"prey": f"{SCRIPTS}:stay"}), out="easy", train__steps=20).best_return == 2
    trained(sided("Tag", played_by={"hunters": "random"}), out="prey")
    for workers, player in enumerate(("prey", "prey/last.safetensors")):
        trained(sided("Tag", played_by={"prey": player}) | {"workers": workers}, out=f"hard{workers}", train__steps=50)
        assert {episode["side_returns.prey"] for episode in episodes_of(f"hard{workers}")} == {0}
    with pytest.raises(ConfigError, match=r"played_by.hunters: prey has not learned the agents of the side hunters"):
        small_agent(sided("Tag", played_by={"hunters": "prey"}))
    with pytest.raises(ConfigError, match=r"played_by.prey: the weights are for .* 8 actions"):
        small_agent(sided("Unlike", played_by={"prey": "prey"}))


def test_a_random_side_takes_each_action_alike():
    trained(sided("Tag", played_by={"prey": "random"}), train__steps=800)
    assert np.mean([episode["side_returns.prey"] for episode in episodes_of("run")]) == pytest.approx(-7 / 8, abs=0.04)


def test_a_functions_illegal_action_names_the_function_the_agent_and_the_step():
    message = rf"lane 0, step 1 of episode 0: {SCRIPTS}:first_illegal returned \d for agent prey_0, and the legal"
    with pytest.raises(RunError, match=message):
        trained(sided("Chase", played_by={"prey": f"{SCRIPTS}:first_illegal"}))


@pytest.mark.parametrize(
    ("played_by", "overrides"),
    [
        ({}, {"network__mixer": "qmix", "network__memory": "gru", "network__last_action": True, **SEQUENCES}),
        ({}, {"network__mixer": "vdn", "train__overlap": True, "replay__prioritized": True, "env__num_envs": 3}),
        ({}, {"backend": "torch", "network__share": False, "network__frame_stack": 2, "eval__shared_env": True}),
        ({}, {"shaping": [{"type": "step", "reward": -0.1}], "network__standardize": "auto", "network__noisy": True}),
        ({"prey": "random"}, {"network__mixer": "qmix", "env__num_envs": 3}),
        ({"hunters": f"{SCRIPTS}:any_legal"}, {"network__mixer": "vdn", "env__num_envs": 3, **SEQUENCES}),
    ],
)
def test_a_resume_is_exact(played_by, overrides):
    assert_resume_is_exact(small_config(sided("Chase", played_by=played_by), eval__every=90, **overrides))
    assert Path("parts/episodes.csv").read_text() == Path("whole/episodes.csv").read_text()
    assert weights_of("parts", "best") == weights_of("whole", "best")


def test_a_resume_is_exact_under_pqn_and_against_a_run_with_memory():
    rlrun.train(pqn_config(sided("Chase"), network__memory="gru", network__mixer="vdn", train__steps=60), out="rival")
    assert_resume_is_exact(pqn_config(sided("Chase", played_by={"prey": "rival"})))


def test_a_failure_within_a_rollout_saves_every_sides_whole_steps(monkeypatch):
    settings = {"train__steps": 300, "eval__episodes": 0, "network__frame_stack": 2}
    trained(sided("Failing"), out="whole", **settings)
    monkeypatch.setattr(Failing, "steps_left", 203)
    with pytest.raises(RunError, match="the game fell over") as raised:
        trained(sided("Failing"), out="parts", **settings)
    assert "step 202 is saved" in raised.value.__notes__[-1]
    rlrun.resume("parts")
    assert weights_of("parts") == weights_of("whole")


def test_a_resume_without_the_replay_fills_a_new_one():
    trained(sided("Chase"), train__steps=200, checkpoint__replay=False)
    result = rlrun.resume("run", {"train.steps": 400}, listener=lambda event: None)
    assert (result.updates, result.exact_resume) == (50, False)


def test_workers_change_nothing():
    for workers in (0, 2):
        env = sided("Chase") | {"num_envs": 4, "workers": workers}
        trained(env, out=f"run{workers}", train__steps=300, network__mixer="qmix")
    assert weights_of("run0") == weights_of("run2")
    assert episodes_of("run0") == episodes_of("run2")


def test_a_warm_start_takes_each_sides_weights_by_its_name():
    def of(run, prefix, name="last"):
        arrays, prefix = weights_of(run, name).items(), f"weights/{prefix}"
        return {key.removeprefix(prefix): own for key, own in arrays if key.startswith(f"{prefix}torso.layers")}

    def started(out, source, played_by=None):
        trained(sided("Chase", played_by=played_by), out=out, train__steps=10, train__init_from=source)

    trained(sided("Chase"), out="both", train__steps=200)
    started("again", "both")
    started("prey", "both", {"hunters": "both"})
    started("half", "prey")
    assert of("again", "sides.0.") == of("both", "sides.0.", "best") != of("half", "sides.0.")
    assert of("again", "sides.1.") == of("both", "sides.1.", "best") == of("prey", "") == of("half", "sides.1.") != {}
    with pytest.raises(ConfigError, match="those weights have the sides hunters, prey, and this run learns no sides"):
        small_agent(sided("Chase", sides={}), train__init_from="both")


@pytest.mark.parametrize(
    ("env", "overrides", "message"),
    [
        (sided("Tag", {"a": "hunter_0", "b": "prey_0"}), {}, "env.sides: no side has the agent hunter_1"),
        (sided("Tag", {"a": "*_0", "b": "hunter_*"}), {}, "env.sides.b: agent hunter_0 is on the side a too"),
        (sided("Tag", {"a": "*", "b": "fox_*"}), {}, "env.sides.b: 'fox_*' matches no agent; the agents are hunter_0,"),
        (sided("Tag", {"a": "*", "b": [3]}), {}, "env.sides.b: 3 matches no agent"),
        (sided("Tag", {"a": "*"}), {}, "env.sides: needs two sides or more"),
        (sided("Tag", {"a": "*", "b": []}), {}, "env.sides.b: needs an agent"),
        (sided("Tag", {"a.b": "h*", "c": "p*"}), {}, "env.sides: the name 'a.b' cannot stand in a key"),
        (sided("Tag", played_by={"fox": "random"}), {}, "played_by.fox: there is no such side; the sides are hunters,"),
        (sided("Tag", played_by={"prey": "mcts:5"}), {}, "env.played_by.prey: got 'mcts:5'; expected random, a run,"),
        (sided("Tag", played_by={"prey": "nowhere"}), {}, "env.played_by.prey: got 'nowhere'; expected random, a run,"),
        (sided("Tag", played_by={"prey": f"{SCRIPTS}:fly"}), {}, f"played_by.prey: {SCRIPTS} has no function"),
        (sided("Tag", played_by={"prey": "random", "hunters": "random"}), {}, "env.played_by: names every side"),
        (sided("Tag"), {"log__info": ["x"], "eval__metric": "x"}, "eval.metric: cannot judge several sides"),
        (sided("Tag"), {"log__info": ["side_returns.prey"]}, "log.info[0]: the logs use the name"),
        (sided("Tag", {}), {"network__mixer": "vdn"}, "put them on different sides with env.sides"),
        (sided("Tag", {"a": "*_0", "b": "*_1"}), {"network__mixer": "vdn"}, "hunter_0 gains where prey_0 loses"),
        ({"id": "CartPole-v1", "sides": {"a": 0, "b": 1}}, {}, "env.sides: needs a team of agents"),
        ({"id": "CartPole-v1"}, {"log__agent_returns": True}, "log.agent_returns: needs a team of agents"),
    ],
)
def test_a_faulty_setting_is_named(env, overrides, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        small_agent(env, **overrides)
