"""Evaluation takes a fraction of a run's steps, and the whole command keeps to `train.time_limit`."""

import json
from pathlib import Path

import pytest

import rlrun
from rlrun.envs.games.vector_env import GameVectorEnv
from rlrun.records import Notice
from tests.support import metrics_of, weights_of
from tests.training.judged_tasks import Quiz, config_of, task
from tests.turns.games import spiel


def evaluated_at(run):
    return [row["step"] for row in metrics_of(run) if "eval_return" in row]


@pytest.mark.parametrize(("length", "steps", "most"), [(500, 20_000, 0.5), (100, 20_000, 0.66), (40, 5000, 0.66)])
def test_long_episodes_are_evaluated_less_often(length, steps, most):
    Quiz.steps = 0
    result = rlrun.train(config_of(task("Quiz", length=length, noise=1), steps, algorithm__train_freq=50))
    assert Quiz.steps - steps <= most * steps
    assert all(step % 1000 == 0 for step in evaluated_at(result.run)) and evaluated_at(result.run)[-1] == steps


def test_short_episodes_and_a_given_interval_skip_none():
    every = list(range(1000, 4001, 1000))
    assert evaluated_at(rlrun.train(config_of(task("Quiz"), 4000)).run) == every
    assert evaluated_at(rlrun.train(config_of(task("Quiz", length=100), 4000, eval__every=1000)).run) == every


def test_a_return_to_stop_at_is_looked_for_with_as_many_steps_as_training_has():
    """An evaluation takes 2,000 steps, and the task is learned in fewer."""
    result = rlrun.train(config_of(task("Quiz", length=200), 20_000, train__stop_at_return=200))
    assert (result.stopped, result.steps) == ("return", 2000)


def test_a_resume_skips_the_same_evaluations():
    class Failing(rlrun.Callback):
        def __init__(self, at):
            self.at = at

        def on_metrics(self, run, row):
            if run.steps == self.at:
                raise RuntimeError("enough")

    config = config_of(task("Quiz", length=50, noise=1), 6000, log__every=100)
    whole = rlrun.train(config, out="whole")
    with pytest.raises(rlrun.RunError, match="enough"):
        rlrun.train(config, out="pieces", callbacks=Failing(2500))
    resumed = rlrun.resume("pieces", callbacks=Failing(None))
    assert evaluated_at("pieces") == evaluated_at("whole") == [2000, 3000, 4000, 6000]
    assert (weights_of("pieces", "best"), resumed.best_return) == (weights_of("whole", "best"), whole.best_return)


class StepClock:
    """A clock that only the environment's steps move."""

    def __init__(self, monkeypatch, stepping, seconds_a_step):
        self.now, real_step = 1000.0, stepping.step

        def step(*arguments):
            self.now += seconds_a_step
            return real_step(*arguments)

        monkeypatch.setattr(stepping, "step", step)
        modules = (
            "api.training",
            "training.hooks.base",
            "training.hooks.runner",
            "training.limits",
            "training.clock",
            "training.hooks.evaluation",
            "acting.actor",
        )
        for module in (*modules, "evaluation.selection.judge", "evaluation.games.evaluator"):
            monkeypatch.setattr(f"rlrun.{module}.perf_counter", lambda: self.now)

    def train(self, config):
        began, events = self.now, []
        result = rlrun.train(config, {"train.steps": None, "train.time_limit": "100s"}, listener=events.append)
        assert result.stopped == "time_limit" and 90 <= self.now - began <= 110
        return result, [event.text for event in events if isinstance(event, Notice)]


def test_self_play_ends_on_time_with_its_ratings(monkeypatch):
    clock = StepClock(monkeypatch, GameVectorEnv, 0.01)
    result, _ = clock.train(config_of(spiel("tic_tac_toe"), 1, algorithm__batch_size=16, eval__episodes=20))
    assert json.loads(Path(result.run, "ratings.json").read_text())[-1]["step"] == result.steps
    assert result.last_episodes == 20


@pytest.mark.parametrize(
    ("length", "every", "episodes"),
    [(10, "auto", None), (100, "auto", 10), (100, 1000, 10), (100, 0, 10), (500, "auto", 3), (500, 1000, None)],
)
def test_races_and_slow_evaluations_end_on_time(monkeypatch, length, every, episodes):
    """A step takes 20 ms, so ten of the longest episodes take all of the 100 seconds."""
    clock = StepClock(monkeypatch, Quiz, 0.02)
    result, _ = clock.train(config_of(task("Quiz", length=length, noise=3), 1, eval__every=every))
    assert result.last_return is not None and result.last_episodes == (episodes or result.last_episodes)


def test_an_episode_that_outlasts_the_limit_is_given_up(monkeypatch):
    result, notices = StepClock(monkeypatch, Quiz, 0.05).train(config_of(task("Quiz", length=5000), 1))
    assert result.best_return is None and any("`rlrun eval --last` judges them" in text for text in notices)
    assert rlrun.evaluate(result.run, last=True, episodes=1).mean_length == 5000
