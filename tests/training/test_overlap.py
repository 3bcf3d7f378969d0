"""`train.overlap`: the actor is exactly one round of updates behind, whatever the threads' speeds."""

import random
import threading
import time
from pathlib import Path

import pytest
import torch

import rlrun
from rlrun.learners.torch_learner import TorchLearner
from rlrun.records import Progress
from rlrun.training.hooks.base import Due
from rlrun.training.hooks.progress import ProgressHook
from tests.agents import advance, small_agent
from tests.offline.logs import offline_config
from tests.soak import outcome
from tests.support import CARTPOLE, game, metrics_of, small_config, weights_of
from tests.teams.test_learning import DRAGON

CASES = {
    "fused": small_config(network__standardize=True, algorithm__train_freq=10, replay__prioritized=True),
    "torch": small_config(CARTPOLE | {"num_envs": 3}, backend="torch", network__noisy=True),
    "team": small_config(DRAGON | {"workers": 1}, network={"mixer": "qmix", "last_action": True}),
}


def test_the_actor_has_the_weights_from_before_the_running_round():
    agent = advance(small_agent(train__overlap=True), 104, learns=True)
    for _ in range(5):
        before = agent.learner.weights.clone()
        advance(agent, 4, learns=True)
        assert torch.equal(agent.background.weights, before) and not torch.equal(agent.learner.weights, before)


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_it_learns_what_the_plain_loop_learns_from_the_same_steps(backend):
    """With epsilon 1 the actor's weights do not matter, and below 1 the lag shows."""
    for epsilon in (1.0, 0.1):
        config = small_config(backend=backend, algorithm__epsilon=epsilon, algorithm__lr=0.05)
        plain, overlapped = (weights_of(rlrun.train(config, {"train.overlap": flag}).run) for flag in (False, True))
        assert (plain == overlapped) == (epsilon == 1)


@pytest.mark.parametrize("case", ["fused", "torch", pytest.param("team", marks=pytest.mark.slow)])
def test_a_resume_and_any_timing_give_the_same_bits(case, monkeypatch):
    config, learn = small_config(base=CASES[case], train__overlap=True, train__steps=600), TorchLearner.learn
    rlrun.train(config, out="whole")
    monkeypatch.setattr(TorchLearner, "learn", lambda *given: time.sleep(random.random() / 500) or learn(*given))
    rlrun.train(config, {"train.steps": 333, "log.every": 7, "checkpoint.every": 0}, out="pieces")
    assert rlrun.resume("pieces", {"train.steps": 600}).exact_resume
    assert weights_of("pieces") == weights_of("whole")


def test_progress_and_finished_episodes_do_not_wait_for_the_round(monkeypatch):
    """The first round starts at step 104, and here it cannot end before that step has been reported."""
    reported, was_reported, learn = threading.Event(), [], TorchLearner.learn
    monkeypatch.setattr(TorchLearner, "learn", lambda *given: was_reported.append(reported.wait(60)) or learn(*given))
    monkeypatch.setattr(ProgressHook, "next_due", lambda *_: Due(time=0))
    monkeypatch.setattr("rlrun.training.hooks.metrics.FLUSH_SECONDS", 0)

    def listener(event):
        if isinstance(event, Progress) and event.steps == 104:
            reported.set()

    rlrun.train(small_config(backend="torch", train__overlap=True, train__steps=112), listener=listener)
    assert was_reported == [True] * 3


@pytest.mark.parametrize(
    ("overlap", "log", "interval"),
    [(False, {}, 100), (True, {}, 160), (True, {"every": "auto"}, 160), (True, {"every": 50}, 50)],
)
def test_rows_are_16_rounds_apart_unless_a_number_is_given(overlap, log, interval):
    config = small_config(train__overlap=overlap, train__steps=800, algorithm__train_freq=10, eval__every=0)
    rlrun.train(config | {"log": log}, out="run")
    assert [row["step"] for row in metrics_of("run")] == list(range(interval, 801, interval))


def test_a_listener_that_fails_during_a_round_loses_nothing(monkeypatch):
    monkeypatch.setattr(ProgressHook, "next_due", lambda *_: Due(time=0))

    def listener(event):
        if isinstance(event, Progress) and event.steps == 208:
            raise OSError("the display broke")

    config = small_config(train__overlap=True, algorithm__gradient_steps=50, train__steps=300)
    with pytest.raises(OSError, match="the display broke"):
        rlrun.train(config, out="run", listener=listener)
    rlrun.resume("run")
    rlrun.train(config, out="whole")
    assert outcome("run") == outcome("whole")


def test_a_failing_environment_loses_nothing_and_leaves_no_thread():
    config, threads = (
        small_config(game("Faulty", fault="raise", at=630), train__overlap=True),
        set(threading.enumerate()),
    )
    with pytest.raises(rlrun.RunError, match="the simulator broke"):
        rlrun.train(config, out="run")
    assert not [one for one in set(threading.enumerate()) - threads if one.name == "rlrun-learner"]
    Path("mended").touch()
    rlrun.resume("run")
    rlrun.train(config, out="whole")
    assert outcome("run") == outcome("whole")


def test_an_error_on_the_learners_thread_ends_the_run_and_is_not_saved(monkeypatch):
    def fail(*_):
        raise MemoryError("in an update")

    monkeypatch.setattr(TorchLearner, "learn", fail)
    with pytest.raises(MemoryError, match="in an update"):
        rlrun.train(small_config(backend="torch", train__overlap=True), out="run")
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-000000000000.safetensors"]


def test_logged_episodes_have_no_steps_to_overlap():
    with pytest.raises(rlrun.ConfigError, match=r"train\.overlap: cannot apply with `data`"):
        rlrun.train(offline_config(train__overlap=True))
