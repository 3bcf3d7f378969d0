import json
from pathlib import Path

import numpy as np
import pytest
import torch

import rlrun
from rlrun.records import Progress
from tests.agents import advance, small_agent
from tests.support import LAKE, game, metrics_of, save_config, small_config, spawn_cli, weights_of


def test_the_shipped_lake_is_solved_by_the_fused_learner():
    result = rlrun.train("frozenlake", {"device": "cpu"})
    score = rlrun.evaluate()
    assert (result.backend, result.steps, result.updates) == ("fused", 20_000, 19_800)
    assert (score.run, score.mean_length, score.exact_return, score.optimal_return) == (result.run, 14, 1, 1)


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_a_chain_gets_its_true_values(backend):
    env = game("Counter", rewards=[0, 0, 1])
    settings = {
        "algorithm.epsilon": 1.0,
        "algorithm.train_freq": 1,
        "algorithm.lr": {"start": 0.02, "end": 1e-4, "steps": 1000},
    }
    rlrun.train(small_config(env, backend=backend, network__hidden=[32]), settings, out="run")
    values = np.array([rlrun.load("run", last=True).q_values([count]) for count in range(3)])
    np.testing.assert_allclose(values, np.transpose([[0.81, 0.9, 1]] * 3), rtol=0.03)


@pytest.mark.parametrize(("mask", "shares"), [(None, [0.02, 0.94, 0.02, 0.02]), ([0, 1, 0, 1], [0, 0.96, 0, 0.04])])
@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_epsilon_greedy_shares(backend, mask, shares):
    env = {"id": "Taxi-v4" if mask else "FrozenLake-v1", "stepping": "table", "num_envs": 1000}
    agent = small_agent(env, backend=backend, algorithm__epsilon=0.08, replay__capacity=5000)
    actor, head, counts = agent.source.actor, agent.learner.network.head.layer, np.zeros(6)
    head.bias.data[1] = 100
    if mask:
        head.bias.data[0], actor.envs.rollout.legal[0] = 200, [*mask, 0, 0]
    for agent.counters.time_steps in range(100):
        counts += np.bincount(actor.collect(1).action.ravel(), minlength=6)
    assert counts[:4] / counts.sum() == pytest.approx(shares, abs=0.003)
    assert (counts > 0).tolist() == [share > 0 for share in (*shares, 0, 0)]


@pytest.mark.parametrize("lanes", [1, 3, 8, 50])
@pytest.mark.parametrize(("train_freq", "gradient_steps"), [(1, 1), (10, 1), (300, 7)])
def test_the_count_of_updates_does_not_depend_on_the_lanes(lanes, train_freq, gradient_steps):
    settings = {"train_freq": train_freq, "gradient_steps": gradient_steps, "learning_starts": 300}
    config = small_config(env__num_envs=lanes, algorithm=settings, train__steps=1200, eval__episodes=0)
    result = rlrun.train(config)
    assert (result.steps, result.updates) == (1200, 900 // train_freq * gradient_steps)


@pytest.mark.parametrize(("steps", "updates"), [(4, 0), (5, 1)])
def test_no_update_until_a_whole_transition_exists(steps, updates):
    settings = {"learning_starts": 0, "n_step": 5, "train_freq": 1}
    assert rlrun.train(small_config(algorithm=settings, train__steps=steps)).updates == updates


@pytest.mark.parametrize("backend", ["fused", pytest.param("torch", marks=pytest.mark.slow)])
def test_one_seed_gives_one_result_in_any_process_however_it_is_watched(backend):
    config = small_config(backend=backend, algorithm__train_freq=7, eval__epsilon=0.5)
    rlrun.train(config, {"eval.every": 33, "log.every": 17, "checkpoint.every": 0}, out="watched")
    spawn_cli("train", save_config(config), "eval.episodes=0", "--out", "unwatched")
    rlrun.train(config, {"seed": 1}, out="other")
    assert weights_of("watched") == weights_of("unwatched") != weights_of("other")


def test_training_leaves_the_callers_generators_and_threads_alone():
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), torch.get_num_threads()
    rlrun.train(small_config(threads=2, train__steps=200))
    assert torch.equal(torch.get_rng_state(), before[0]) and torch.get_num_threads() == before[2]
    np.testing.assert_array_equal(np.random.get_state()[1], before[1])


def test_each_limit_stops_the_run():
    by_episodes = rlrun.train(small_config(game("Counter"), train__episodes=7, algorithm__train_freq=64))
    assert (by_episodes.stopped, by_episodes.episodes, by_episodes.steps) == ("episodes", 7, 21)
    by_time = rlrun.train(small_config(train={"steps": None, "time_limit": "0.2s"}))
    assert by_time.stopped == "time_limit" and by_time.seconds >= 0.2
    assert rlrun.resume(by_time.run).steps > by_time.steps
    by_return = rlrun.train("frozenlake", {"train.stop_at_return": 1})
    assert by_return.stopped == "return" and by_return.steps < 20_000
    assert [row["step"] for row in metrics_of(by_return.run) if row.get("eval_return") == 1] == [by_return.steps]


def test_the_run_folder_and_the_progress():
    events = []
    result = rlrun.train(small_config(train__steps=1100), out="run", listener=events.append)
    names = {path.name for path in Path("run").iterdir()} - {".lock"}
    assert names == {
        "config.yaml",
        "metrics.jsonl",
        "episodes.csv",
        "summary.json",
        "curve.png",
        "best.safetensors",
        "last.safetensors",
        "checkpoints",
    }
    rows, episodes = metrics_of("run"), np.loadtxt("run/episodes.csv", delimiter=",", skiprows=1)
    assert [row["step"] for row in rows if "eval_return" in row] == [500, 1000, 1100]
    assert {"seconds", "updates", "episodes", "shaped_return", "length", "loss", "mean_q", "epsilon", "lr"} < rows[
        3
    ].keys()
    assert rows[3]["return"] == pytest.approx(episodes[(episodes[:, 0] > 300) & (episodes[:, 0] <= 400), 3].mean())
    assert len(episodes) == result.episodes and episodes[:, 2].cumsum().tolist() == episodes[:, 0].tolist()
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["steps"], summary["versions"]["torch"].split("+")[0]) == (1100, torch.__version__.split("+")[0])
    assert 0 < sum(result.timing.values()) <= result.seconds
    last = [event for event in events if isinstance(event, Progress)][-1]
    assert (last.fraction, last.seconds_left, last.loss) == (1, 0, rows[-1]["loss"])


def test_best_is_the_highest_evaluation_and_the_later_one_on_a_tie():
    assert rlrun.train(small_config(game("Counter"))).best_step == 1000
    result = rlrun.train(small_config(eval__every=100), out="run")
    best = max(metrics_of("run"), key=lambda row: (row["eval_return"], row["step"]))
    assert (result.best_return, result.best_step) == (best["eval_return"], best["step"])
    rlrun.train(small_config(train__steps=best["step"]), out="until best")
    assert weights_of("run", "best") == weights_of("until best")


def test_standardizing_fits_the_warm_up_and_is_saved_with_the_weights():
    agent = advance(small_agent(game("Counter", lengths=[4]), network__standardize=True), 100)
    agent.scaling.fit_before_first_update()
    for network in (agent.learner.network, agent.learner.target_network):
        assert (network.torso.standardizer.shift.item(), network.torso.standardizer.scale.item()) == pytest.approx(
            (1.5, 1.25**-0.5)
        )
    rlrun.train(small_config(game("Counter", lengths=[4]), network__standardize=True), out="run")
    assert rlrun.load("run").network.torso.standardizer.shift.item() == 1.5


@pytest.mark.parametrize(("name", "n_step"), [("FrozenLake-v1", 1), ("Blackjack-v1", 1), ("CartPole-v1", 3)])
def test_the_default_n_step_follows_the_observation_into_config_yaml(name, n_step):
    rlrun.train({"env": {"id": name}, "train": {"steps": 5}}, out="run")
    assert f"  n_step: {n_step}\n" in Path("run/config.yaml").read_text()


def test_initial_q_lifts_every_value():
    for dueling in (False, True):
        plain, lifted = (small_agent(network__dueling=dueling, network__initial_q=q).learner.network for q in (0, 5))
        obs = np.ones((1, 4), np.float32)
        np.testing.assert_allclose(lifted.q_values(obs), plain.q_values(obs) + 5, rtol=1e-6)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            small_config(game("AnySpace", observation="frames"), backend="fused", network__torso="impala"),
            "backend: .* does not take network.torso",
        ),
        (small_config(LAKE, network__standardize=True), "network.standardize: cannot apply"),
        (small_config(device="cuda:99"), "device: there is no cuda:99"),
        (small_config(eval__env={"id": "Acrobot-v1"}), "eval.env: the weights are for 4 inputs"),
    ],
)
def test_a_setting_that_cannot_apply_is_an_error(config, message):
    with pytest.raises(rlrun.ConfigError, match=message):
        rlrun.train(config)


def test_out_must_be_new_or_empty_and_default_folders_never_collide():
    Path("taken").mkdir()
    rlrun.train(small_config(train__steps=5), out="taken")
    with pytest.raises(rlrun.UserError, match="not an empty folder"):
        rlrun.train(small_config(), out="taken")
    assert len({rlrun.train(small_config(train__steps=5)).run for _ in range(3)}) == 3
