"""A loop of commands keeps nothing of the earlier ones, without any help from Python's own collections."""

import gc
import weakref

import pytest

import rlrun
from rlrun.evaluation.evaluator import Evaluator
from rlrun.replay.buffer import LiveReplay
from tests.support import small_config


@pytest.fixture
def alive(monkeypatch):
    """Counts the replays and the evaluators that still exist."""
    built = []

    def watch(kind):
        def build(self, *arguments, real=kind.__init__):
            real(self, *arguments)
            built.append(weakref.ref(self.ring.obs if kind is LiveReplay else self))

        monkeypatch.setattr(kind, "__init__", build)

    watch(LiveReplay)
    watch(Evaluator)
    gc.disable()
    yield lambda: sum(one() is not None for one in built) if built else None
    gc.enable()


class Failing(rlrun.Callback):
    def on_metrics(self, run, row):
        raise ValueError("enough")


@pytest.mark.parametrize("settings", [{}, {"backend": "torch"}, {"train.overlap": True}])
def test_train_resume_and_evaluate_leave_nothing(alive, settings):
    rlrun.train(small_config(train__steps=200), settings, "run")
    assert alive() == 0
    rlrun.resume("run", {"train.steps": 300})
    assert alive() == 0
    rlrun.evaluate("run")
    assert alive() == 0 == gc.get_freeze_count()


def test_failed_runs_do_not_pile_up(alive):
    counts = []
    for _ in range(3):
        with pytest.raises(rlrun.RunError, match="enough"):
            rlrun.train(small_config(), callbacks=Failing())
        counts.append(alive())
    rlrun.train(small_config(train__steps=200))
    assert counts[0] == counts[2] and alive() == 0
