"""A trial is judged by what it learned, and not by its warm-up or by the disk."""

import errno
from pathlib import Path

import pytest

import rlrun
from tests.experiments.support import Wage, wage_config
from tests.experiments.test_tune import trials_of
from tests.support import metrics_of

QUIET = {"seeds": 1, "jobs": 1, "listener": lambda event: None}


@pytest.fixture(autouse=True)
def without_pauses(trials_in_process, monkeypatch):
    monkeypatch.setattr("rlrun.experiments.executors.trial.DISK_RETRY_SECONDS", (0, 0))


class Recorder(Wage):
    """Meets a full disk in mid-run while the file `full` and the folder that it names exist. `once` frees the disk."""

    def step(self, action):
        is_due = self.steps == 120 or Path("met").exists()
        if is_due and Path("full").exists() and Path(Path("full").read_text()).exists():
            Path("met").touch()
            if Path("once").exists():
                Path("full").unlink()
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().step(action)


def recording(**overrides):
    return wage_config(env__factory="tests.experiments.test_fair_trials:Recorder", **overrides)


def test_no_trial_is_pruned_before_it_has_learned():
    config = {"env": {"factory": "tests.experiments.support:Wage"}, "train": {"steps": 4000}, "device": "cpu"}
    config["algorithm"] = {"learning_starts": 1000, "train_freq": 4}
    result = rlrun.tune(config, search="env.kwargs.wage=uniform(2,9)", trials=6, out="study", **QUIET)
    pruned = [trial["number"] for trial in trials_of("study") if trial["state"] == "pruned"]
    assert len(pruned) == result.pruned > 0
    for number in pruned:
        last = metrics_of(f"study/trials/{number:03}")[-1]
        assert last["step"] >= 2000 and last["updates"] >= 250


def test_a_sweep_tries_again_after_a_full_disk():
    Path("full").write_text(".")
    Path("once").touch()
    result = rlrun.sweep(recording(), **QUIET)
    assert not Path("full").exists() and not result.failed and result.groups[0].returns == [1]


@pytest.mark.parametrize("stage", ["study/trials/001", "study/final"])
def test_a_disk_that_stays_full_ends_tuning_and_the_same_command_goes_on(stage):
    Path("full").write_text(stage)
    options = {"search": "env.kwargs.wage=uniform(2,9)", "trials": 2, "out": "study"} | QUIET
    with pytest.raises(rlrun.RunError, match=r"No space left(?s:.*)the same command goes on"):
        rlrun.tune(recording(), **options)
    assert "failed" not in [trial["state"] for trial in trials_of("study")]
    Path("full").unlink()
    result = rlrun.tune(recording(), **options)
    assert not result.failed and [trial["state"] for trial in trials_of("study")] == ["complete"] * 2
    assert [len(finalist.returns) for finalist in result.finalists] == [1] * 3
