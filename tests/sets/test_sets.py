"""Observations with sets, and actions that pick their rows."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlrun
from rlrun import ConfigError, RunError
from rlrun.config.schema import HeadChoice
from rlrun.envs.reading.spaces import observation_spec
from rlrun.networks.sets import Set
from tests.agents import advance, small_agent, stored
from tests.learners.comparison import assert_all_agree
from tests.sets.crowds import Crowd, crowd, lanes
from tests.support import CARTPOLE, assert_resume_is_exact, pqn_config, slow, small_config

FLAGS = (False, True)
PICKS = {"network__picks_from": "people"}
BOX = {"network__sets": ["people"]}
AUTO = {"network__standardize": "auto", "network__dueling": True}
GRU = {"network__memory": "gru", "network__memory_size": 6, "algorithm__sequence_length": 4}
FORMS = ("box", "array", "tuple")


def trained(out="run", steps=150, settings=None, **kwargs):
    chosen = PICKS if kwargs.get("picks") else BOX if kwargs.get("form") == "box" else {}
    rlrun.train(small_config(crowd(**kwargs), train__steps=steps, **AUTO | chosen | (settings or {})), out=out)
    return rlrun.load(out)


def test_pooling_by_hand():
    """With layers that pass their inputs on, the rows (1, 4) and (3, 0) give the mean (2, 2) and the maximum (3, 4)."""
    (encoder,) = small_agent(crowd()).learner.network.torso.sets
    for layer in (encoder.from_row, encoder.layer):
        layer.weight.data.copy_(torch.eye(*layer.weight.shape))
        layer.bias.data.zero_()
    rows = torch.tensor([[1.0, 4], [9, 9], [3, 0]]).expand(2, 3, 2)
    pooled, empty = encoder(Set(rows, torch.tensor([[1.0, 0, 1], [0, 0, 0]])), None)
    assert pooled[[0, 1, encoder.width, encoder.width + 1, -1]].tolist() == pytest.approx([2, 2, 3, 4, math.log(3)])
    assert not empty.any()


@pytest.mark.parametrize("picks", FLAGS)
@pytest.mark.parametrize("form", FORMS)
def test_order_and_room_change_nothing(form, picks):
    policy = trained(form=form, picks=picks)
    random = np.random.default_rng(0)
    for count in (3, 5000, 1, 40):
        obs = {"people": random.uniform(-9, 9, (count, 2)), "self": [0.5]}
        order = random.permutation(count)
        values, shuffled = policy.q_values(obs), policy.q_values(obs | {"people": obs["people"][order]})
        assert shuffled == pytest.approx(values[order] if picks else values, abs=1e-4)
        assert values == pytest.approx(rlrun.load("run").q_values(obs), abs=1e-4)
        assert policy.act(obs) == values.argmax() and len(values) == (count if picks else 3)
    padded = policy.q_values(obs | {"people": np.vstack([[0, 0], obs["people"]])})
    assert np.allclose(padded[picks:], values, atol=1e-6) == (form == "box")
    assert (padded[0] == -np.inf) == (form == "box" and picks)


def test_a_batch_may_hold_sets_of_any_sizes():
    policy = trained(picks=True, masks=True)
    env = Crowd(picks=True, masks=True, most=30)
    observations, infos = zip(*(env.reset(seed=seed) for seed in range(9)), strict=True)
    masks = [info["action_mask"] for info in infos]
    chosen = policy.act_batch(list(observations), masks).tolist()
    assert chosen == list(map(policy.act, observations, masks)) and 0 not in chosen
    with pytest.raises(ValueError, match="learned with an action mask"):
        policy.act(observations[0])
    with pytest.raises(ValueError, match="needs one for each row"):
        policy.act(observations[0], [1])
    with pytest.raises(ValueError, match="no row to pick"):
        policy.act({"people": [], "self": [0]}, [])


def test_a_vector_environments_batch_of_sequences():
    policy, envs = trained(), lanes(2, most=2)
    for seed in range(8):
        batch, _ = envs.reset(seed=seed)
        singles = [{"people": batch["people"][lane], "self": batch["self"][lane]} for lane in range(2)]
        assert policy.act_batch(batch).tolist() == list(map(policy.act, singles))


def test_the_rows_share_one_scaling_that_ignores_absent_ones():
    agent = advance(small_agent(crowd(form="box"), **AUTO | BOX), 200)
    network, replay = agent.learner.network, agent.source.replay
    network.torso.sets[0].standardizer.statistics.zero_()
    network.fit_scaling(replay.stored_steps())
    rows = np.vstack([network.task.observation.decode(row)["people"] for row in replay.ring.obs[stored(agent)[0], 0]])
    assert network.torso.sets[0].standardizer.scale.numpy() == pytest.approx(1 / rows[rows.any(axis=1)].std(axis=0))


@pytest.mark.parametrize(("form", "picks"), [("box", False), ("box", True), ("array", False), ("array", True)])
def test_weights_serve_larger_sets(form, picks):
    policy = trained(form=form, picks=picks)
    larger = {"env.kwargs.most": 300}
    assert rlrun.evaluate("run", larger, episodes=2).mean_length == 5
    again = small_config(crowd(form=form, picks=picks, most=300), train__init_from="run", train__steps=20, **AUTO)
    rlrun.train(again, out="again")
    obs, _ = Crowd(form, 300, picks).reset(seed=0)
    assert rlrun.load("again", last=True).q_values(obs) == pytest.approx(policy.q_values(obs), abs=1e-5)


def test_evaluation_in_training_follows_the_weights_into_larger_sets():
    """The best pick earns about 0.95 a step among 60 people, and a random one 0."""
    settings = {"eval__env": {"kwargs": {"most": 60}}, "algorithm__gamma": 0, "eval__every": 100}
    result = rlrun.train(small_config(crowd(picks=True), train__steps=600, **AUTO | PICKS | settings), out="run")
    assert result.last_return > 3


def test_a_set_past_the_limit_stops_the_run_and_loses_nothing():
    message = r"the observation\['people'\] has 13 rows, and this run stores up to 12; raise network.max_rows"
    with pytest.raises(RunError, match=message):
        trained(grows=True, settings={"network__max_rows": 12, "eval__episodes": 0})
    rlrun.train(small_config(crowd(grows=True), train__init_from="run", train__steps=150, **AUTO), out="again")
    with pytest.raises(RunError, match="rows, and the limit is 4,096"):
        small_agent(crowd(most=100_000))


CASES = {
    "two sets": small_config(crowd(extra=True), **AUTO),
    "picks": small_config(crowd(picks=True, masks=True), algorithm__n_step=2, **AUTO | PICKS),
    "torch": small_config(crowd(picks=True, form="box"), backend="torch", **AUTO | PICKS),
    "memory": small_config(crowd(picks=True), **GRU | PICKS),
    "pqn": pqn_config(crowd(picks=True), **PICKS),
    "team": small_config(crowd("CrowdTeam", picks=True), network__mixer="qmix", **PICKS),
    "game": small_config(crowd("Draft"), network__picks_from=True),
    "workers": small_config(crowd(picks=True), env__num_envs=2, env__workers=2, eval__num_envs=2, **PICKS),
}


@pytest.mark.parametrize("case", [slow(name) if name == "workers" else name for name in CASES])
def test_a_resume_is_exact(case):
    assert_resume_is_exact(CASES[case])


def test_a_vector_form_picks_only_present_rows():
    env = crowd("lanes", form="box", picks=True) | {"num_envs": 3}
    assert rlrun.train(small_config(env, train__steps=150, eval__episodes=0, **PICKS), out="run").updates


def test_check_picks_only_present_rows():
    result = rlrun.check({"env": {"factory": "examples.knapsack:Knapsack"}, "network": {"picks_from": "items"}})
    assert not result.problems and "a set of up to 20 rows, which the actions pick" in result.spaces["observation"]


def test_a_game_is_played_with_more_cards():
    rlrun.train(CASES["game"], {"train.steps": 1500}, out="run")
    assert rlrun.evaluate("run", {"env.kwargs.cards": 10}, episodes=20).mean_return > 2.8  # Random play earns 2.5.
    assert rlrun.evaluate("run", {"eval.opponent": "mcts:5"}, episodes=2).episodes == 2


AGREEING = {
    "two sets": (crowd(extra=True), {"network__last_action": True}),
    "picks": (crowd(form="box", picks=True, masks=True), PICKS),
    "all empty": (crowd(most=0), {}),
    "memory": (crowd(), GRU),
    "picks with memory": (crowd(picks=True, extra=True), GRU | PICKS),
    "team": (crowd("CrowdTeam", picks=True), {"network__share": False, "algorithm__td_lambda": 0.5} | PICKS),
}


@pytest.mark.parametrize("task", [name if name in ("two sets", "picks") else slow(name) for name in AGREEING])
def test_the_learners_agree(task):
    env, settings = AGREEING[task]
    heads = [HeadChoice(), HeadChoice("categorical", bins=13), HeadChoice("quantile", 3)][: 2 if settings else 3]
    assert_all_agree(
        advance(small_agent(env, **settings), 100),
        hidden=[(16,), (19, 7)],
        activation=("relu", "silu"),
        head=heads + [HeadChoice("quantile", 3)] * (task == "picks"),
        target=[{"double": True}, {"munchausen": True, "munchausen_tau": 0.3}],
        noisy=FLAGS[: 2 - ("network__picks_from" in settings)],
        **dict.fromkeys(("dueling", "layer_norm", "standardize"), FLAGS),
    )


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (crowd(), {"network__sets": ["persons"]}, "has no part 'persons'; its parts are people, self"),
        (crowd(form="box"), {"network__sets": True}, "must name a part"),
        (CARTPOLE, {"network__sets": True}, r"has shape \(4,\), and a set is a Box of two axes"),
        (CARTPOLE, {"network__max_rows": 9}, "network.max_rows: cannot apply"),
        (crowd(form="box"), PICKS, "has 5 rows for 3 actions"),
        (crowd(), {"network__frame_stack": 2}, "network.frame_stack: cannot apply to sets"),
        (crowd(), {"network__hidden": []}, "network.hidden: needs a layer"),
        (crowd(picks=True), PICKS | {"network__noisy": True}, "network.noisy: cannot apply with network.picks_from"),
    ],
)
def test_refusals(env, settings, message):
    with pytest.raises(ConfigError, match=message):
        small_agent(env, **settings)


def test_only_a_sequence_of_boxes_is_a_set():
    with pytest.raises(ConfigError, match="cannot observe a Sequence of Discrete"):
        observation_spec(spaces.Sequence(spaces.Discrete(3)), "env")
