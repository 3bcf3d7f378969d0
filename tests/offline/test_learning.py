import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import rlrun
from examples.ledger import game
from examples.ledger.score import mean_return
from rlrun import ConfigError
from rlrun.evaluation.validation import Validation
from rlrun.networks.standardizer import Readings, standardizer_for
from rlrun.training.sources.dataset import hold_out
from tests.agents import agent_of
from tests.offline.logs import CHAIN, cut, offline_config, save_log, step
from tests.support import metrics_of, run_cli, save_config, weights_of


def trained(*episodes, **overrides):
    save_log(*episodes)
    rlrun.train(offline_config(**overrides), out="run")
    return rlrun.load("run")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"algorithm__n_step": 2, "replay__prioritized": True},
        {"algorithm__double": False},
        {"network__head": {"type": "quantile", "quantiles": 3}},
    ],
)
def test_a_chain_that_pays_0_0_1(settings):
    with warnings.catch_warnings(action="error"):
        policy = trained(CHAIN, **settings)
    assert [policy.q_values([at], actions=[7])[0] for at in range(3)] == pytest.approx([0.81, 0.9, 1], abs=0.01)


def test_ids_that_a_float_would_merge_and_the_two_extremes_are_all_usable():
    ids = [2**63 + 1, 2**63 + 2, 0, 2**64 - 1]
    policy = trained(*([step([0], ids, one, 100 * (place - 1), True)] for place, one in enumerate(ids)))
    assert policy.q_values([0], actions=ids) == pytest.approx([-100, 0, 100, 200], abs=2)
    assert policy.q_values([0], actions=ids[::-1])[::-1] == pytest.approx(policy.q_values([0], actions=ids), abs=1e-3)
    chosen = [policy.act([0], actions=some) for some in (ids, np.array(ids[:2], np.uint64), iter(ids[:3]))]
    assert chosen == [2**64 - 1, 2**63 + 2, 0] and {type(one) for one in chosen} == {int}


def test_an_id_that_was_never_seen_is_valued_by_its_bits():
    """Each of five far-apart bits pays its own amount, and the best id is not in the log."""
    pays = {1 << 0: 1, 1 << 17: -1, 1 << 31: 2, 1 << 53: -2, 1 << 63: 3}
    ids = [sum(bit for place, bit in enumerate(pays) if number >> place & 1) for number in range(32)]
    best = (1 << 0) + (1 << 31) + (1 << 63)
    seen = [one for one in ids if one != best]
    policy = trained(
        *([step([0], seen, one, sum(pay for bit, pay in pays.items() if one & bit), True)] for one in seen)
    )
    assert policy.act([0], actions=ids) == best


def with_values(network, *values):
    """Makes the network give `values[id]` in every state."""
    table = torch.tensor(values)
    network.head.forward = lambda features, noise, candidates: table[candidates.ids].view(len(candidates.ids), -1)
    return network


def first_batch(agent):
    agent.learner.loader.load(0, 0.0, 1.0)
    return agent.learner.loader.batch()


def validate(agent):
    return Validation(agent.config, agent.source.replay, agent.source.returns, agent.learner).measure()


@pytest.mark.parametrize(("double", "target"), [(True, 10), (False, 28)])
def test_the_target_is_over_the_next_steps_own_list(double, target):
    """37 would mean that this step's list, or every known id, was used."""
    save_log([step([0], [0, 1, 2], 1, 1), cut([1], [2, 0])])
    agent = agent_of(offline_config(algorithm__double=double, backend="torch"))
    networks = with_values(agent.learner.network, 4.0, 5, 3), with_values(agent.learner.target_network, 10.0, 40, 30)
    assert agent.learner.loss.target(*networks, first_batch(agent)).ravel().tolist() == pytest.approx([target])


def test_cql_by_hand():
    save_log([step([0], [0, 1], 0, 1, True)])
    agent = agent_of(offline_config(backend="torch", algorithm__cql=0.5, algorithm__loss="mse"))
    network = with_values(agent.learner.network, 0.0, float(np.log(3)), 50)
    loss, priorities, metrics = agent.learner.loss(network, network, first_batch(agent))
    assert (loss.item(), metrics["cql"].item()) == pytest.approx((1 + 0.5 * np.log(4), 0.5 * np.log(4)))
    assert priorities.tolist() == [-1]


def test_cql_is_one_more_term_beside_the_quantile_loss():
    """The logged id's quantiles are -1 and 1 and its reward is 1, so only level 1/4 has an error, of 2."""
    save_log([step([0], [0, 1], 0, 1, True)])
    agent = agent_of(
        offline_config(backend="torch", algorithm__cql=0.5, network__head={"type": "quantile", "quantiles": 2})
    )
    network = with_values(agent.learner.network, [-1.0, 1.0], [float(np.log(3))] * 2)
    loss = agent.learner.loss(network, network, first_batch(agent)).loss
    assert loss.item() == pytest.approx(0.25 * 1.5 + 0.5 * np.log(4))


def test_no_window_leads_from_one_episode_into_the_next():
    save_log(
        [step([0], [1], 1, 1), step([1], [1], 1, 2), cut([2], [1]), step([3], [1], 1, 1), step([4], [1], 1, 2, True)]
    )
    agent = agent_of(offline_config(algorithm__n_step=3))
    batch, scale = agent.source.replay.sample(0), agent.learner.network.value_unit.item()
    columns = (batch.obs.ravel(), batch.reward.ravel() * scale, batch.discount.ravel(), batch.next_obs.ravel())
    found = {tuple(round(float(value), 4) for value in row) for row in zip(*columns, strict=True)}
    assert found == {(0, 2.8, 0.81, 2), (1, 2, 0.9, 2), (3, 2.8, 0, 4), (4, 2, 0, 4)}


def test_a_long_list_is_in_a_batch_once_however_often_it_is_drawn():
    save_log([step([0], list(range(5000)), 3, 1, True)], *[[step([1], [1, 2], 1, 1, True)]] * 3)
    agent = agent_of(offline_config(backend="torch"))
    batch = first_batch(agent)
    assert len(agent.source.dataset.ids) == 5001 + 3 * 3 and len(batch.legal.ids) == 5000 + 3 * 2
    assert batch.legal.ids[batch.action].tolist() == [3, 1, 1, 1]
    assert batch.draws.tolist() == np.bincount(agent.source.replay.sample(0).slot)[::2].tolist()


def test_candidates_in_blocks_give_the_same_gradient(monkeypatch):
    game.export("Data", 5, 0)
    whole, in_blocks = (agent_of(offline_config(backend="torch", algorithm__cql=0.5)).learner for _ in range(2))
    whole.learn(1, 1e-3)
    monkeypatch.setattr("rlrun.networks.candidates._CANDIDATES_AT_ONCE", 7)
    monkeypatch.setattr("rlrun.networks.candidates._CANDIDATES_IN_CACHE", 5)
    in_blocks.learn(1, 1e-3)
    torch.testing.assert_close(in_blocks.gradient, whole.gradient)


def test_rewards_are_divided_and_never_shifted():
    save_log([step([0], [1], 1, 300, True)], [step([0], [1], 1, 400, True)], *[[step([0], [1], 1, 0, True)]] * 2)
    agent = agent_of(offline_config(network__initial_q=1000))
    assert agent.source.replay.ring.reward[::2, 0].tolist() == pytest.approx([1.2, 1.6, 0, 0])
    assert validate(agent)["start_value"] == pytest.approx(1000, abs=250)


def test_state_scaling_by_hand():
    """A measure, a flag, a constant and a column far from 0. The last row is not among those fitted."""
    states = np.array([[1, 0, 5e6, 1e6], [5, 1, 5e6, 1e6 + 1], [9, 9, 9, 9]], np.float32)
    logged, live = standardizer_for(True, 4, ignores_constants=True), standardizer_for(True, 4)
    for standardizer in (logged, live):
        standardizer.fit(Readings(states, np.arange(2), np.arange(2)))
    assert (logged.shift.tolist(), logged.scale.tolist()) == ([3, 0, 5e6, 1e6 + 0.5], [0.5, 1, 0, 2])
    assert (live.shift.tolist(), live.scale.tolist()) == ([3, 0, 0, 1e6 + 0.5], [0.5, 1, 1, 2])


def test_held_out_episodes_are_neither_drawn_nor_fitted_to():
    is_held_out = hold_out(10, 0.3, seed=0)
    assert is_held_out.sum() == 3 and hold_out(1, 0.9, 0).sum() == 0 and (hold_out(10, 0.3, 1) != is_held_out).any()
    save_log(
        *(
            [step([1000 * out], [1], 1), step([1000 * out + 4], [1], 1, 1000 * out + 1, True)]
            for out in is_held_out.tolist()
        )
    )
    for prioritized in (False, True):
        agent = agent_of(offline_config(data__validation=0.3, replay__prioritized=prioritized, algorithm__gamma=1))
        assert {state for update in range(9) for state in agent.source.replay.sample(update).obs.ravel()} == {0, 4}
    network, found = agent.learner.network, validate(agent)
    assert (
        network.torso.standardizer.shift.item(),
        network.torso.standardizer.scale.item(),
        network.value_unit.item(),
    ) == (2, 0.5, 1)
    assert found["held_out_td_error"] > 100 > 3 > found["td_error"]
    assert (found["logged_return"], found["best_logged_return"]) == (301, 1001)


@pytest.mark.parametrize(
    ("term", "shaped"),
    [
        ({"type": "step", "reward": -1}, [-1, -1, 2]),
        ({"type": "stall", "reward": -1}, [0, -1, 3]),
        ({"type": "outcome", "success": 10}, [0, 0, 13]),
        ({"type": "potential", "function": "tests.offline.logs:first_value"}, [0.8, -0.2, 1]),
        ({"type": "function", "function": "tests.offline.logs:by_id"}, [101, 211, 114.5]),
    ],
)
def test_shaping(term, shaped):
    ids = [2**63 + 1, 2**63 + 2]
    episode = [step([0], ids, ids[0]), step([1], ids, ids[1]), step([1], ids, ids[0], 3, True)]
    save_log(episode * 600)  # more rows than are shaped at once
    agent = agent_of(offline_config(shaping=[term]))
    stored = agent.source.replay.ring.reward.reshape(-1, 4) * agent.learner.network.value_unit.item()
    assert stored == pytest.approx(np.tile([*shaped, 0], (600, 1)), rel=1e-5)


def test_without_a_real_return_best_is_last():
    save_log(CHAIN)
    result = rlrun.train(offline_config(eval__every=100), out="run")
    assert result.best_return is None and weights_of("run", "best") == weights_of("run")
    rows = [row for row in metrics_of("run") if "td_error" in row]
    assert [row["step"] for row in rows] == [100, 200, 300, 400] and "epsilon" not in rows[0]
    assert result.validation == pytest.approx(
        {"td_error": 0, "agreement": 1, "start_value": 0.81, "logged_return": 0.81, "best_logged_return": 0.81},
        abs=0.01,
    )
    with pytest.raises(ConfigError, match=r"eval\.env: this run learned from logged episodes"):
        rlrun.evaluate("run")


def test_a_scorer_chooses_the_best():
    save_log(CHAIN)
    config = offline_config(eval={"every": 5, "scorer": "tests.offline.logs:lowest_start_value"}, train__steps=60)
    result = rlrun.train(config, out="run")
    assert result.best_step < 60 and result.best_return == max(row["eval_return"] for row in metrics_of("run"))
    assert rlrun.evaluate("run").score == rlrun.evaluate("run").mean_return == result.best_return


def test_a_start_value_above_every_logged_return_draws_a_warning():
    save_log(CHAIN)
    with pytest.warns(RuntimeWarning, match="passes the best logged return, 0.81"):
        rlrun.train(offline_config(network__initial_q=5, train__steps=1), out="run")


@pytest.mark.parametrize("settings", [{}, {"replay__prioritized": True, "algorithm__n_step": 2, "algorithm__cql": 0.1}])
def test_a_resume_is_exact_and_needs_the_same_data(settings):
    game.export("Data", 20, 0)
    config = offline_config(data__validation=0.2, train__steps=60, shaping=[{"type": "step", "reward": 1}], **settings)
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 23}, "parted")
    Path("Data").rename("Moved")
    assert rlrun.resume("parted", {"train.steps": 60, "data.path": "Moved"}).exact_resume
    assert weights_of("parted") == weights_of("whole")
    game.export("Moved", 21, 0)
    with pytest.raises(ConfigError, match=r"data\.path: holds other episodes"):
        rlrun.resume("parted", {"train.steps": 70})


def test_init_from_keeps_the_donors_scaling():
    trained(CHAIN)
    save_log([step([50], [7], 7, 1000, True)], folder="More")
    agent = agent_of(offline_config(data__path="More", train__init_from="run"))
    assert agent.learner.network.arrays().keys() == rlrun.load("run").network.arrays().keys()
    assert agent.learner.network.torso.standardizer.shift.item() == 1 and agent.source.replay.ring.reward[0, 0] > 1000
    save_log([step([1, 2], [7], 7, 1, True)], folder="More")
    with pytest.raises(ConfigError, match="the weights are for 1 inputs"):
        agent_of(offline_config(data__path="More", train__init_from="run"))


def test_short_states_are_padded_only_where_asked():
    policy = trained([step([1, 2], [1], 1), step([3], [1], 1, 1, True)], data__pad_states=True, train__steps=1)
    assert policy.q_values([3], actions=[1]) == policy.q_values([3, 0], actions=[1])
    for state, ids, message in [
        ([1, 2, 3], [1], "learned from 2 values"),
        ([np.nan], [1], "not finite"),
        ([1], [], "one or more legal ids"),
        ([1], [-1], "whole number from 0"),
        ([1], np.array([1, 2**63 + 1], float), "a float cannot hold"),
    ]:
        with pytest.raises(ValueError, match=message):
            policy.act(state, actions=ids)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network__last_action": True}, "network.last_action: cannot apply with `data`"),
        ({"network__dueling": True, "algorithm__imitation": True}, "network.dueling: cannot apply with algorithm.imi"),
        ({"network__noisy": True}, "network.noisy: cannot apply"),
        ({"algorithm__epsilon": 0.1}, "algorithm.epsilon: cannot apply"),
        ({"replay__capacity": 10}, "replay.capacity: cannot apply"),
        ({"train__stop_at_return": 1}, "train.stop_at_return: needs a return"),
        ({"eval__env": {"id": "CartPole-v1"}}, "eval.env: the logged states have 1 values, and CartPole-v1 has 4"),
        ({"shaping": [{"type": "goal_distance"}]}, "shaping[0]: needs a map"),
        (
            {"shaping": [{"type": "potential", "function": "tests.offline.logs:not_a_number"}]},
            "nan at step 1 of logged",
        ),
    ],
)
def test_refusals(settings, message):
    save_log(CHAIN)
    with pytest.raises(ConfigError, match=re.escape(message)):
        rlrun.train(offline_config(**settings), out="run")
    assert not Path("run").exists()


@pytest.mark.slow
def test_the_defaults_learn_ledger_from_the_command_line():
    """Greedy play earns 1.5, and a target that ignores the next list about 2.2."""
    game.export("Data", 1000, 0)
    shown = run_cli("train", save_config({"data": {"path": "Data"}}), "train.steps=1500", "--out", "run").stdout
    assert all(words in shown for words in ("held out", "agreement", "predicted; logged returns", "rlrun export run"))
    assert mean_return(rlrun.load("run"), 200, 999) > 2.6


def test_a_sweep_ranks_by_the_scorer(trials_in_process):
    save_log(CHAIN)
    config = offline_config(eval__scorer="tests.offline.logs:lowest_start_value", train__steps=5)
    result = rlrun.sweep(config, seeds=2, jobs=1, out="sweep")
    assert (
        result.groups[0].returns == [rlrun.evaluate(run).score for run in result.groups[0].runs] and not result.failed
    )
    assert "logged episodes" in rlrun.report("sweep", "page.html").read_text()


@pytest.mark.parametrize(("length", "cql", "n_step"), [(50, 0.003, 1), (51, 0.03, 3)])
def test_the_defaults_follow_the_episodes_length_into_config_yaml(length, cql, n_step):
    save_log([step([turn], [1, 2], 1, 1, turn == length - 1) for turn in range(length)])
    rlrun.train({"data": {"path": "Data"}, "train": {"steps": 1}, "eval": {"episodes": 0}}, out="run")
    assert all(line in Path("run/config.yaml").read_text() for line in (f" cql: {cql}\n", f" n_step: {n_step}\n"))
