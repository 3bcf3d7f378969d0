"""The figures of the best and the last weights, inherited weights among them, and a team with opposing sides."""

import io
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

import rlrun
from rlrun.cli.summaries import print_result
from rlrun.evaluation.selection.best import ScoredWeights
from rlrun.evaluation.selection.choice import against_inherited, choose_best
from rlrun.records import Notice
from tests.support import metrics_of, weights_of
from tests.training.judged_tasks import config_of, task
from tests.training.test_selection import Dice

NOISY = task("Quiz", noise=1)
WRECKING = {"algorithm.lr": 0.05, "algorithm.epsilon": 1.0, "shaping": [{"type": "scale", "factor": -1}]}


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    return rlrun.train(config_of(task("Quiz"), 2000), out=tmp_path_factory.mktemp("solved")).run


@pytest.mark.parametrize("extra_share", [0, 0.25])
def test_weights_that_play_alike_get_one_figure_with_its_error(extra_share):
    """An episode has ten draws of noise with a deviation of 1."""
    result = rlrun.train(config_of(NOISY, 6000, eval__extra_share=extra_share))
    assert (result.best_return, result.best_error) == (result.last_return, result.last_error)
    assert result.best_episodes == result.last_episodes >= 10
    assert result.best_error == pytest.approx((10 / result.best_episodes) ** 0.5, rel=0.5)
    print_result(Console(file=(text := io.StringIO())), result)
    assert text.getvalue().count(" ± ") == 2 and f"on the same {result.best_episodes} episodes" in text.getvalue()


def test_an_earlier_winner_and_the_last_weights_are_measured_on_as_many_new_episodes():
    dice = Dice(0, deviation=5)
    best, last = choose_best(dice.evaluated(30, 28, 0), dice, 10, budget=4000)
    assert (best.weights, last.weights) == (30, 0) and len(best.values) == len(last.values) > 10


def test_last_weights_that_clearly_lead_on_the_new_episodes_become_the_best():
    """They had a bad evaluation, and so were not in the race."""
    dice = Dice(0, deviation=1)
    earlier, unlucky = dice.evaluated(10, 0)
    best, last = choose_best([earlier, replace(unlucky, weights=20)], dice, 10, budget=4000)
    assert best is last and best.mean_return == pytest.approx(20, abs=0.5)


@pytest.mark.parametrize(
    "settings", [{}, {"eval.every": 0}, {"eval.every": None}, {"eval.extra_share": 0}, {"eval.shared_env": True}]
)
def test_inherited_weights_are_judged_first_and_outlast_a_run_that_wrecks_them(solved, settings):
    result = rlrun.train(config_of(NOISY, 7000, train__init_from=solved), WRECKING | settings, listener=print)
    first = metrics_of(result.run)[0]
    assert (first["step"], first["updates"]) == (0, 0) and first["eval_return"] > 7
    assert result.best_return > 7 > result.last_return
    assert rlrun.evaluate(result.run, {"env.kwargs.noise": 0}).mean_return == 10


def test_a_resume_keeps_the_inherited_weights_in_the_running(solved):
    config = config_of(NOISY, 3000, train__init_from=solved, eval__every=300, algorithm__learning_starts=0)
    overrides = WRECKING | {"algorithm.lr": 1.0}
    whole = rlrun.train(config, overrides, listener=print)
    rlrun.train(config, overrides | {"train.steps": 1234}, "pieces", listener=print)
    resumed = rlrun.resume("pieces", {"train.steps": 3000}, listener=print)
    assert (resumed.best_step, resumed.best_return) == (whole.best_step, whole.best_return)
    assert whole.best_step == 0 and weights_of("pieces", "best") == weights_of(solved, "best")
    assert [row["step"] for row in metrics_of("pieces")].count(0) == 1


def test_it_takes_a_lead_of_a_standard_error_to_replace_inherited_weights():
    """The leads are 1, -1, 3, 1 with the mean 1 and the error 0.82, and 2, -2, 3, 1 with the error 1.08."""
    inherited = ScoredWeights(0, {}, 0.0, 0.0, [0, 0, 0, 0])
    for values, step in (([1, -1, 3, 1], 5), ([2, -2, 3, 1], 0), ([0, 0, 0, 0], 5), ([-1, -1, -1, -1], 0)):
        winner = ScoredWeights(5, {}, np.mean(values), np.mean(values), values)
        assert against_inherited(winner, [inherited, winner]).step == step


def test_luck_seldom_replaces_inherited_weights_and_a_gain_does():
    def kept(*means):
        count = 0
        for seed in range(50):
            dice = Dice(seed, deviation=20)
            count += choose_best(dice.evaluated(*means, first_step=0), dice, 10, budget=4000).best.is_inherited
        return count

    assert kept(10, 5, 4, 3, 2, 1) >= 45 and kept(10, 21, 22, 23, 24, 25) <= 5


def test_with_opposing_sides_the_last_weights_are_the_best():
    events = []
    result = rlrun.train(config_of(task("Tag") | {"api": "pettingzoo"}, 3000, eval__every=100), listener=events.append)
    assert (result.best_step, result.diagnosis) == (3000, [])
    assert max(row.get("eval_return", 0) for row in metrics_of(result.run)) == 1 > result.best_return
    assert rlrun.load(result.run).act(0, agent="prey_0") == 7
    assert any(isinstance(event, Notice) and "the last are taken" in event.text for event in events)
