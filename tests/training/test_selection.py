"""The best weights are chosen with further episodes where an evaluation's few cannot decide."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import rlrun
from rlrun.evaluation.selection.best import ScoredWeights
from rlrun.evaluation.selection.choice import choose_best, confirm_return
from rlrun.evaluation.selection.judge import Judge
from rlrun.evaluation.selection.race import contenders, race
from tests.support import LAKE, game, metrics_of, small_config, weights_of
from tests.training.games import NoisyLamps

NOISY = {"factory": "tests.training.games:NoisyLamps"}


def with_default_episodes(env=NOISY, **overrides):
    config = small_config(env, **{"train__steps": 3000, "algorithm__lr": 0.05, "eval__every": 300} | overrides)
    del config["eval"]["episodes"]
    return config


def steps_played(config, overrides=None, out=None):
    NoisyLamps.steps = 0
    return rlrun.train(config, overrides, out), NoisyLamps.steps


class Dice:
    """Stands in for the judge. A candidate's weights are its true mean, and an episode has ten steps."""

    def __init__(self, seed, deviation):
        self.random, self.deviation, self.played = np.random.default_rng(seed), deviation, Counter()

    def play(self, one, numbers, metric=None):
        self.played.update({one.weights: len(numbers)})
        values = self.random.normal(one.weights, self.deviation, len(numbers)).tolist()
        return ScoredWeights(one.step, one.weights, np.mean(values), np.mean(values), values, 10)

    def evaluated(self, *means, first_step=1):
        return [
            self.play(ScoredWeights(step, mean, None, None), range(10)) for step, mean in enumerate(means, first_step)
        ]


def test_only_a_clear_loser_is_dropped():
    """The gaps are 1, 3, 1, 3 and 0, 4, 0, 4. Both have the mean 2, which is 3.46 and 1.73 standard errors."""
    rows = [9, 7, 9, 7], [10, 10, 10, 10], [10, 6, 10, 6]
    field = [ScoredWeights(step, {}, np.mean(values), None, values) for step, values in enumerate(rows)]
    assert [one.step for one in contenders(field)] == [1, 2]


@pytest.mark.parametrize(("par", "leader"), [(1, 3), (4, None), (None, 3)])
def test_a_race_ends_once_it_is_decided(par, leader):
    """Without noise, one round of two sets of weights, ten episodes and ten steps shows who leads whom."""
    dice = Dice(0, deviation=0)
    found, spent = race(dice.evaluated(2, 3), dice.play, 10, 100, budget=10_000, par=par)
    assert (found and found.weights, spent) == (leader, 200)


def test_a_race_finds_the_best_more_often_and_reports_no_luck():
    trials = []
    for seed in range(100):
        dice = Dice(seed, deviation=20)
        field = dice.evaluated(-60, 0, 2, 4, 6, 12)
        lucky, winner = max(field, key=lambda one: one.value), choose_best(field, dice, 10, budget=4000).best
        assert dice.played.total() <= 60 + 400 and dice.played[-60] <= 20
        trials.append(
            (lucky.weights == 12, lucky.value - lucky.weights, winner.weights == 12, winner.value - winner.weights)
        )
    found = SimpleNamespace(
        **dict(zip(("hits", "bias", "race_hits", "race_bias"), np.mean(trials, axis=0), strict=True))
    )
    assert found.hits < 0.7 and found.race_hits > 0.85
    assert found.bias > 3 and abs(found.race_bias) < 0.6


@pytest.mark.parametrize(("mean", "least", "most"), [(170, 0, 3), (240, 85, 100)])
def test_a_return_is_confirmed_on_new_episodes(mean, least, most):
    """Ten episodes of the weaker weights reach 200 once in eight times."""
    judges = (Dice(seed, deviation=80) for seed in range(100))
    passed = sum(bool(confirm_return(dice.evaluated(mean)[0], 200, dice, 10, 10**6, 0)[0]) for dice in judges)
    assert least <= passed <= most


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_the_further_steps_are_a_quarter_at_most_and_change_nothing_learned(backend):
    config = with_default_episodes(backend=backend)
    plain, plain_steps = steps_played(config, {"eval.extra_share": 0}, "plain")
    raced, steps = steps_played(config, None, "raced")
    assert 400 < steps - plain_steps <= 750 and weights_of("plain") == weights_of("raced")
    returns = [row["eval_return"] for row in metrics_of("raced") if "eval_return" in row]
    assert plain.best_return == max(returns) and raced.best_return not in returns
    rlrun.train(config, {"train.steps": raced.best_step}, out="until then")
    assert weights_of("raced", "best") == weights_of("until then")


@pytest.mark.parametrize(
    "config",
    [
        with_default_episodes(game("Counter")),
        with_default_episodes(LAKE | {"kwargs": {}}, train__stop_at_return=0),
        with_default_episodes(LAKE, eval__scorer="tests.games:score_by_start_value"),
        with_default_episodes(train__steps=350),
    ],
    ids=["constant", "exact", "scored", "too short"],
)
def test_no_further_episode_is_played(config, monkeypatch):
    monkeypatch.delattr(Judge, "play")
    result = rlrun.train(config, out="run")
    assert result.best_return == max(row["eval_return"] for row in metrics_of("run") if "eval_return" in row)


def test_with_many_lanes_a_race_at_most_doubles_the_evaluations():
    config = with_default_episodes(env__num_envs=10, train__steps=8000, eval__every=2000)
    training, evaluations, check_of_the_seed = 8000, 4 * 100, 100
    assert 200 < steps_played(config)[1] - training - evaluations - check_of_the_seed <= evaluations


def outcome(result):
    return weights_of(result.run, "best"), result.best_return, result.best_step


def test_any_way_through_the_run_gives_the_same_best_weights(monkeypatch):
    config = with_default_episodes()
    whole, steps = steps_played(config)
    rlrun.train(config, {"train.steps": 1500}, out="pieces")
    for total in (2222, 2999, 3000):
        resumed = rlrun.resume("pieces", {"train.steps": total})
    assert outcome(resumed) == outcome(whole)
    NoisyLamps.steps = 0
    assert outcome(rlrun.resume("pieces")) == outcome(whole) and NoisyLamps.steps <= 100  # for the check of the seed
    assert outcome(rlrun.train(config, {"eval.num_envs": 3})) == outcome(whole)
    assert outcome(rlrun.train(config, {"eval.shared_env": True, "env.workers": 1})) == outcome(whole)

    monkeypatch.setattr(NoisyLamps, "signal_at", steps - 400)
    with pytest.raises(rlrun.Interrupted) as stop:
        steps_played(config, None, "stopped")
    assert stop.value.result.steps == 3000 and outcome(rlrun.resume("stopped")) == outcome(whole)
    assert metrics_of("stopped")[-1]["eval_return"] == metrics_of(whole.run)[-1]["eval_return"]


def test_luck_does_not_stop_the_run():
    """No policy earns more than 10, but some do in the evaluation's ten episodes."""
    config = with_default_episodes(seed=2)
    luckiest = rlrun.train(config, {"eval.extra_share": 0}).best_return
    assert luckiest > 12
    assert rlrun.train(config, {"train.stop_at_return": luckiest, "eval.extra_share": 0}).stopped == "return"
    assert rlrun.train(config, {"train.stop_at_return": luckiest}).stopped == "steps"
    reached = rlrun.train(config, {"train.stop_at_return": 6}, out="run")
    assert (reached.stopped, reached.best_step) == ("return", reached.steps) and reached.best_return >= 6
    assert outcome(rlrun.resume("run")) == outcome(reached)


def test_a_resume_may_turn_the_race_on():
    rlrun.train(small_config(NOISY, eval__episodes=10, eval__extra_share=0), out="run")
    result = rlrun.resume("run", {"train.steps": 3000})
    assert result.best_return == max(row["eval_return"] for row in metrics_of("run") if "eval_return" in row)
    assert rlrun.resume("run", {"train.steps": 4000, "eval.extra_share": 1}).best_return != result.best_return
