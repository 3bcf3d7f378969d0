from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator as ServersAccumulator

import rlrun
from tests.support import metrics_of, small_config


def scalars(name):
    events = EventAccumulator("run/tensorboard", purge_orphaned_data=False).Reload()
    return [(event.step, event.value) for event in events.Scalars(name)]


def test_the_events_are_the_metrics_also_after_a_resume_from_an_earlier_checkpoint():
    rlrun.train(small_config(train__steps=300), out="run")
    assert not Path("run/tensorboard").exists()
    rlrun.resume("run", {"train.steps": 700, "log.tensorboard": True})
    max(Path("run/checkpoints").iterdir()).unlink()  # as if killed at 700, with its checkpoint at 300
    rlrun.resume("run", {"train.steps": 600})
    assert [step for step, _ in scalars("epsilon")] == [100, 200, 300, 400, 500, 600]
    for name in ("loss", "return", "eval_return"):
        assert scalars(name) == [(row["step"], pytest.approx(row[name])) for row in metrics_of("run") if name in row]


def test_a_running_tensorboard_goes_on_through_a_resume():
    rlrun.train(small_config(train__steps=300, log__tensorboard=True), out="run")
    running = ServersAccumulator("run/tensorboard", tensor_size_guidance={"scalars": 0})
    for total in (500, 400):
        running.Reload()
        rlrun.resume("run", {"train.steps": total})
        assert [event.step for event in running.Reload().Tensors("epsilon")] == list(range(100, total + 1, 100))
        max(Path("run/checkpoints").iterdir()).unlink()
