import json
import random
from pathlib import Path

import numpy as np
import pytest

import rlrun
from rlrun import ConfigError, UserError
from rlrun.config.schema import DataConfig
from rlrun.data.read import read_dataset
from rlrun.evaluation.estimates.fitted_q import along_policy, jackknife_interval
from tests.offline.logs import cut, offline_config, save_log, step
from tests.support import LAKE, metrics_of, run_cli, small_config, weights_of

pytestmark = pytest.mark.filterwarnings("ignore:the predicted start value")
STOP, WALK = 0, 1
ESTIMATED = {"eval__extra_share": 5, "eval__every": 100}


def chain(walks, episodes=200, folder="Data"):
    """Walking on pays 0, 0, 1, and stopping ends the episode. The player walks on with the chance `walks`."""
    dice, log = random.Random(0), []
    for _ in range(episodes):
        log.append([])
        for cell in range(3):
            action = WALK if dice.random() < walks else STOP
            log[-1].append(step([cell], [STOP, WALK], action, int(cell == 2 and action), cell == 2 or not action))
            if not action:
                break
    save_log(*log, folder=folder)
    return log


def test_the_chain_is_worth_its_discounted_raw_reward():
    log = chain(0.5)
    rlrun.train(offline_config(shaping=[{"type": "scale", "factor": 7}], eval__episodes=0), out="run")
    done = run_cli("eval", "run", "--data", "Data", "--json")
    found = json.loads(done.stdout)
    assert found["estimated_return"] == pytest.approx(0.81, abs=0.01) and found["coverage"] == 1
    assert found["ci"][0] <= found["estimated_return"] <= found["ci"][1] < found["ci"][0] + 0.05
    assert found["logged_return"] == pytest.approx(0.81 * np.mean([lines[-1]["Reward"] for lines in log]))
    assert "seldom" not in done.stderr


@pytest.mark.slow
def test_it_is_the_policy_that_is_valued_and_rare_choices_draw_a_warning():
    chain(0.5), chain(0, folder="Stops"), chain(1, folder="Walks")
    rlrun.train(offline_config(data__path="Stops", algorithm__imitation=True, eval__episodes=0), out="run")
    assert rlrun.evaluate("run", data="Data").estimated_return == pytest.approx(0, abs=0.01)
    shown = run_cli("eval", "run", "--data", "Walks")
    assert "in 100% of the logged states" in shown.stderr and "nothing was played" in shown.stdout


@pytest.mark.slow
def test_a_policy_from_an_environment_is_estimated_from_collected_episodes():
    lake = {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}
    assert rlrun.train({"env": lake, "algorithm": {"gamma": 0.9}, "train": {"steps": 8000}}, out="run").best_return == 1
    rlrun.collect("run", out="Data", episodes=100, epsilon=0.3)
    assert rlrun.evaluate("run", data=["Data"]).estimated_return == pytest.approx(0.9**5, abs=0.02)


def test_episodes_are_cut_where_the_player_leaves_the_policy():
    save_log([step([0], [5, 6], 6, 1), step([1], [5, 6], 6, 2), step([2], [5, 6], 5, 3), cut([3], [5, 6])])
    steps, origin = along_policy(read_dataset(DataConfig("Data"), print), np.arange(4), np.ones(4, int))
    assert steps.state.ravel().tolist() == origin.tolist() == [0, 1, 2, 2, 3] and steps.ids.tolist() == [6, 6, 6, 5, 6]
    assert steps.reward.tolist() == [1, 2, 0, 3, 0] and steps.bounds.tolist() == [0, 3, 5]


def test_the_jackknife_of_a_mean_is_its_t_interval():
    # Of 1, 2 and 6 the mean is 3 and its standard error is sqrt(7 / 3). With 2 degrees of freedom, t is 4.3027.
    assert jackknife_interval([4, 3.5, 1.5]) == pytest.approx([3 - 6.5724, 3 + 6.5724], abs=1e-3)


def test_estimates_choose_the_best_weights_and_resume_exactly():
    chain(0.5)
    config = offline_config(train__steps=250, **ESTIMATED)
    result = rlrun.train(config, out="whole")
    assert (result.metric, result.best_return, result.best_step) == ("estimated_return", None, 250)
    assert result.best_metric == pytest.approx(0.81, abs=0.01)
    assert [row["step"] for row in metrics_of("whole") if "eval_estimated_return" in row] == [100, 200, 250]
    rlrun.train(config, {"train.steps": 150}, "parts")
    assert rlrun.resume("parts", {"train.steps": 250}).best_metric == result.best_metric
    assert weights_of("parts", "best") == weights_of("whole", "best")
    scored = rlrun.resume("parts", {"train.steps": 260, "eval.scorer": "tests.offline.logs:lowest_start_value"})
    assert scored.metric == "return" and scored.best_step == 260


class Spoil(rlrun.Callback):
    def on_metrics(self, run, row):
        if row["step"] == 200:
            for parameter in run._agent.learner.network.head.layer.parameters():
                parameter.data *= -1


def test_earlier_weights_with_a_clear_lead_are_the_best():
    chain(0.5)
    result = rlrun.train(offline_config(train__steps=201, **ESTIMATED), out="run", callbacks=Spoil())
    assert result.best_step in (100, 200) and metrics_of("run")[-1]["eval_estimated_return"] < 0.1
    assert [rlrun.load("run", last).act([0], actions=[STOP, WALK]) for last in (False, True)] == [WALK, STOP]


@pytest.mark.slow
def test_inherited_weights_stay_the_best_if_training_spoils_them():
    chain(0.3)
    rlrun.train(offline_config(eval__episodes=0), out="first")
    config = offline_config(train__init_from="first", algorithm__imitation=True, **ESTIMATED)
    result = rlrun.train(config, {"train.steps": 200}, "run")
    assert result.best_step == 0 and result.best_metric == pytest.approx(0.81, abs=0.02)


@pytest.mark.slow
def test_sweeps_and_reports_rank_by_estimates_and_say_so(trials_in_process):
    chain(0.3)
    config = offline_config(eval__episodes=0)
    result = rlrun.sweep(config, grid={"algorithm.imitation": [True, False]}, seeds=1, out="sweep")
    assert result.estimated and [group.overrides["algorithm.imitation"] for group in result.groups] == [False, True]
    assert [group.iqm for group in result.groups] == pytest.approx([0.81, 0], abs=0.02)
    assert "estimated return, from logged episodes alone" in rlrun.report("sweep", "page.html").read_text()


@pytest.mark.slow
def test_tuning_goes_by_estimates_but_not_over_gamma(trials_in_process):
    chain(0.3)
    config = offline_config(eval__episodes=0, algorithm__cql=10)
    with pytest.raises(ConfigError, match="cannot be searched by estimates"):
        rlrun.tune(config, search={"algorithm.gamma": [0.5, 0.9]})
    result = rlrun.tune(config, search={"algorithm.cql": [0]}, trials=1, seeds=1, out="study")
    assert (
        result.estimated and result.best == {"algorithm.cql": 0} and "an estimated" in Path(result.config).read_text()
    )


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"network__frame_stack": 2}, {}, "a policy with network.frame_stack"),
        ({}, {}, "the logged states have 1 values"),
        ({}, {"render": True}, "--data plays nothing"),
        ({}, {"overrides": {"eval.epsilon": 0.1}}, "eval.epsilon"),
    ],
)
def test_refusals(settings, options, message):
    chain(0.5, 3)
    rlrun.train(small_config(LAKE, train__steps=5, **settings), out="run")
    with pytest.raises(UserError, match=message):
        rlrun.evaluate("run", data="Data", **options)


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_imitation_gives_the_logged_odds_whatever_the_rewards(backend):
    save_log(*([step([0], [3, 4], action, 100 * (action == 4), True)] for action in (3, 3, 3, 4)))
    config = offline_config(algorithm__imitation=True, backend=backend, eval__episodes=0, algorithm__batch_size=256)
    result = rlrun.train(config, out="run")
    three, four = rlrun.load("run").q_values([0], actions=[3, 4])
    assert three - four == pytest.approx(np.log(3), abs=0.1) and "td_error" not in result.validation
