"""Callbacks, and the examples of docs/extending.md as they stand there."""

import json
import os
import random
import re
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import rlrun
from tests.habits import Lamps
from tests.support import LAKE, ROOT, episodes_of, game, metrics_of, run_cli, save_config, small_config, weights_of
from tests.teams.games import Zoo

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"), re.S)


def example(name):
    (text,) = (text for text in EXAMPLES if f"class {name}(" in text)
    assert len(text.splitlines()) < 15
    exec(text, names := {})
    return names[name]


def levels(**overrides):
    settings = {"log__info": ["level"], "algorithm__gamma": 0, "eval__every": 200} | overrides
    return small_config({"factory": "tests.training.games:Levels", "max_episode_steps": 50}, **settings)


class Recorder(rlrun.Callback):
    def __init__(self):
        self.episodes, self.rows, self.results = [], [], []

    def on_episode(self, run, episode):
        assert run.steps - 2 < episode["step"] <= run.steps
        self.episodes.append(episode)

    def on_metrics(self, run, row):
        self.rows.append(row)

    def on_evaluation(self, run, result):
        self.results.append(result)
        self.folder, self.q_values = run.folder, run.policy.q_values([1, 0])


class Restless(rlrun.Callback):
    """Changes the level from all three methods, by calls that must be made exactly once. It fails on request."""

    def __init__(self, fault=None, at=45):
        self.count, self.fault, self.at = 0, fault, at

    def on_episode(self, run, episode):
        self.count += 1
        if self.count % 5 == 0:
            run.call_envs("add", np.float32(random.random() / 10))
        if self.count == self.at and self.fault:
            self.fault(run)

    def on_evaluation(self, run, result):
        self.count += 100
        run.call_envs("add", levels=result.mean_return / 50)

    def on_metrics(self, run, row):
        self.count += 100
        run.call_envs("add", 0.01)

    def state_dict(self):
        return {"count": np.int64(self.count), "best": -np.inf}

    def load_state_dict(self, state):
        assert state["best"] == -np.inf
        self.count = state["count"]


def outcome(run):
    return weights_of(run), Path(run, "episodes.csv").read_text(), rlrun.evaluate(run, last=True).returns


@pytest.mark.parametrize("overlap", [False, True])
def test_a_callback_gets_what_the_logs_hold_and_changes_nothing(overlap):
    config, seen = levels(train={"steps": 530, "overlap": overlap}, env__num_envs=2), Recorder()
    rlrun.train(config, out="plain")
    rlrun.train(config, out="run", callbacks=[seen])
    assert seen.episodes == episodes_of("run") and seen.rows == metrics_of("run") and outcome("run") == outcome("plain")
    logged = [(row["eval_return"], row["eval_success"], 2) for row in seen.rows if "eval_return" in row]
    assert [(one.mean_return, one.success_rate, len(one.returns)) for one in seen.results] == logged and len(
        logged
    ) == 3
    assert seen.folder == Path("run").absolute()
    assert seen.q_values.tolist() == rlrun.load("run", last=True).q_values([1, 0]).tolist()


@pytest.mark.slow
def test_the_curriculum_reaches_every_copy_and_the_best_weights_are_judged_anew():
    config = levels(env__num_envs=2, env__workers=2, eval={"num_envs": 2, "extra_share": 0.25}, train__steps=1400)
    result = rlrun.train(config, out="run", callbacks=[example("Curriculum")()])
    evaluations = [row for row in metrics_of("run") if "eval_return" in row]
    promotions = [row["step"] for row in evaluations if row["eval_success"] >= 0.8][:2]
    for step, level in [(row["step"], row["eval_level"]) for row in evaluations] + [
        (one["step"], one["level"]) for one in episodes_of("run")
    ]:
        assert level == 1 + sum(step > promotion for promotion in promotions)
    assert level == 3 and 7 / 3 <= result.best_return <= 11 / 3 and max(row["eval_return"] for row in evaluations) >= 7
    events = []
    assert rlrun.evaluate("run", {"eval.num_envs": 1}, listener=events.append).info == {"level": 3}
    assert "last set_level(3)" in events[-1].text
    assert rlrun.evaluate("run", {"env.kwargs.level": 2, "eval.num_envs": 1}).info == {"level": 2}


def test_a_return_of_an_easier_level_does_not_stop_the_run():
    assert rlrun.train(levels(train__stop_at_return=7)).stopped == "return"
    assert rlrun.train(levels(train__stop_at_return=7), callbacks=example("Curriculum")()).stopped == "steps"


@pytest.mark.parametrize(
    "overrides",
    [{"env__num_envs": 3, "eval__extra_share": 0.25}, {"eval__shared_env": True}],
    ids=["lanes", "shared copy"],
)
def test_calls_in_mid_episode_resume_exactly(overrides):
    config = levels(**overrides)
    whole = rlrun.train(config, out="whole", callbacks=[Restless()])
    rlrun.train(config, {"train.steps": 200}, out="pieces", callbacks=[Restless()])
    for steps in (300, 402, 555, 1000):
        result = rlrun.resume("pieces", {"train.steps": steps}, callbacks=[Restless()])
    assert result.exact_resume and outcome("pieces") == outcome("whole") and episodes_of("whole")[-1]["level"] > 2
    if "eval__extra_share" in overrides:
        assert (weights_of("pieces", "best"), result.best_return) == (weights_of("whole", "best"), whole.best_return)


@pytest.mark.slow
def test_workers_take_the_calls_at_the_same_points():
    config = levels(env__num_envs=3, train__callbacks=[f"{__name__}:Restless"])
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 402}, out="pieces")
    assert rlrun.resume("pieces", {"train.steps": 1000, "env.workers": 2}).exact_resume
    assert outcome("pieces") == outcome("whole")


@pytest.mark.parametrize(
    ("fault", "ending"),
    [
        (lambda run: 1 / 0, r"Restless\.on_episode raised ZeroDivisionError"),
        (lambda run: sys.exit(), r"Restless\.on_episode called sys\.exit"),
        (lambda run: run.call_envs("add", "one"), "Levels's add raised TypeError"),
        (lambda run: run.call_envs("set_levl", 2), "Levels has no method named set_levl"),
        (lambda run: run.call_envs("add", np.ones(2)), "a resume repeats the call"),
        (lambda run: os.kill(os.getpid(), signal.SIGINT), "2"),
        (lambda run: run.stop(), None),
    ],
)
def test_no_ending_in_a_callback_loses_anything(fault, ending):
    config = levels(train__steps=400)
    rlrun.train(config, out="whole", callbacks=[Restless()])
    if ending:
        with pytest.raises((rlrun.RunError, rlrun.Interrupted), match=ending):
            rlrun.train(config, out="run", callbacks=[Restless(fault, at=115)])
    else:
        assert rlrun.train(config, out="run", callbacks=[Restless(fault, at=115)]).stopped == "callback"
    assert max(Path("run/checkpoints").iterdir()).stem == f"step-{episodes_of('whole')[14]['step']:012.0f}"
    assert rlrun.resume("run", callbacks=[Restless()]).exact_resume and outcome("run") == outcome("whole")


def test_a_resume_without_the_objects_says_so_and_keeps_their_state():
    rlrun.train(levels(train__steps=200), out="run", callbacks=[first := Restless()])
    with pytest.warns(RuntimeWarning, match=r"callbacks as objects \(Restless\), and now goes on without them"):
        assert not rlrun.resume("run", {"train.steps": 300}).exact_resume
    rlrun.resume("run", callbacks=[again := Restless()])
    assert again.count == first.count > 300


def test_early_stopping_from_a_config():
    Path("stopping.py").write_text(next(text for text in EXAMPLES if "StopWithoutGain" in text))
    entry = {"type": "stopping:StopWithoutGain", "kwargs": {"patience": 3}}
    config = small_config(game("Counter"), eval__every=100, train={"steps": 200, "callbacks": [entry]})
    assert example("StopWithoutGain") and rlrun.train(save_config(config), out="run").stopped == "steps"
    assert "a callback" in run_cli("resume", "run", "train.steps=1000").stdout
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["stopped"], summary["steps"]) == ("callback", 400)


def test_the_tracker_gets_every_row(monkeypatch):
    sessions, logged = [], {}
    session = SimpleNamespace(log=lambda row, step: logged.update({step: row}))
    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(init=lambda **given: sessions.append(given) or session))
    rlrun.train(small_config(LAKE, train__steps=250), out="run", callbacks=[example("Tracker")()])
    assert logged == {row["step"]: row for row in metrics_of("run")} and list(logged) == [100, 200, 250]
    assert [(one["name"], one["config"]["env"]["id"]) for one in sessions] == [("run", "FrozenLake8x8-v1")]


class NamedZoo(Zoo):
    def echo(self, value):
        return value


def calling(*arguments):
    results = []
    return SimpleNamespace(on_metrics=lambda run, row: results.append(run.call_envs(*arguments)), results=results)


def test_a_team_takes_calls_and_gives_each_lanes_result():
    env = {"factory": f"{__name__}:NamedZoo", "api": "pettingzoo", "num_envs": 2}
    rlrun.train(small_config(env, train__steps=100), callbacks=[callback := calling("echo", {1: (2, None)})])
    assert callback.results == [[{1: (2, None)}] * 2]


def test_what_cannot_work_is_named():
    class Forgets(Recorder):
        def state_dict(self):
            return {"env": Lamps()}

    class Unsaved(Forgets):
        def load_state_dict(self, state):
            raise AssertionError

    class Misspelt(Recorder):
        def on_step(self):
            raise AssertionError

    config = levels(train__steps=20)
    for callback, message in ((print, "defines none of"), (Forgets, "must define both"), (Unsaved, "holds a Lamps")):
        with pytest.raises(rlrun.RlrunError, match=message):
            rlrun.train(config, callbacks=[callback])
    with pytest.warns(RuntimeWarning, match=r"Misspelt\.on_(step|evaluation) is never called") as warned:
        rlrun.train(config, {"eval.episodes": 0}, callbacks=[Misspelt()])
    assert len(warned) == 2
    with pytest.raises(rlrun.RunError, match="call_envs needs a copy for each lane"):
        rlrun.train(small_config(LAKE | {"stepping": "table"}), callbacks=[calling("render")])
