"""Tests of logs that an editor has saved again, and of files that another program holds on Windows."""

import errno
import shutil
from codecs import BOM_UTF8
from pathlib import Path

import numpy as np
import pytest

import rlrun
from rlrun.store.logger import RunLogger, read_metrics
from tests.support import ROOT, small_config, weights_of

EDITS = {
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "BOM": lambda text: BOM_UTF8 + text,
    "blank lines": lambda text: b"\n" + text.replace(b"\n", b"\n\n", 2) + b" \n",
    "no last line end": bytes.rstrip,
    "a row cut short by a kill": lambda text: text + b"12",
}


def logs_of(run):
    metrics = read_metrics(Path(run, "metrics.jsonl"))
    return [row["step"] for row in metrics], Path(run, "episodes.csv").read_bytes()


def edit_logs(run, edit):
    for path in (Path(run, "metrics.jsonl"), Path(run, "episodes.csv")):
        path.write_bytes(edit(path.read_bytes()))


@pytest.fixture
def hold(monkeypatch):
    """`hold(method, pattern, times)` makes that method of Path refuse matching files as Windows does."""
    monkeypatch.setattr("rlrun.system.files.RETRY_SECONDS", (0, 0, 0))

    def start(method, pattern, times=10**6):
        original, refusals = getattr(Path, method), [None] * times

        def refusing(path, *arguments, **options):
            is_reading = method == "open" and "r" in (*arguments, options.get("mode", "r"))[0]
            if refusals and path.match(pattern) and not is_reading:
                refusals.pop()
                raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return original(path, *arguments, **options)

        monkeypatch.setattr(Path, method, refusing)
        return refusals

    return start


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("was_killed", [False, True])
def test_an_edited_log_loses_no_row_and_doubles_none(edit, was_killed):
    rlrun.train(small_config(train__steps=600), out="whole")
    rlrun.train(small_config(train__steps=300), out="run")
    if was_killed:
        rlrun.resume("run", {"train.steps": 500})
        max(Path("run/checkpoints").iterdir()).unlink()
    edit_logs("run", EDITS[edit])
    rlrun.resume("run", {"train.steps": 600})
    assert logs_of("run") == logs_of("whole")


@pytest.mark.parametrize("edit", EDITS)
def test_so_does_a_log_whose_checkpoint_holds_only_its_size(edit):
    for run in ("clean", "edited"):
        shutil.copytree(ROOT / "tests/formats/v1/prioritized", run)
    before = logs_of("clean")
    edit_logs("edited", EDITS[edit])
    for run in ("clean", "edited"):
        rlrun.resume(run, {"train.steps": 200})
    assert logs_of("edited") == logs_of("clean") and logs_of("clean")[1].startswith(before[1])


@pytest.mark.parametrize(
    ("edit", "message"),
    [(lambda text: text.decode().encode("utf-16"), "save it as UTF-8"), (lambda text: b"x" + text, "line 1: damaged")],
)
def test_a_log_that_cannot_be_read_is_named(edit, message):
    rlrun.train(small_config(train__steps=100), out="run")
    edit_logs("run", edit)
    with pytest.raises(rlrun.UserError, match=f"metrics.jsonl.*{message}"):
        rlrun.resume("run", {"train.steps": 200})


@pytest.mark.parametrize("resumes", [False, True])
def test_rows_that_excel_keeps_out_are_written_later(hold, resumes):
    def add(step, **options):
        logger.add_episodes(np.array([[step, 0, 1, 2, 3]]), **options)

    (logger := RunLogger(Path())).restore(None)
    add(1)
    refusals = hold("open", "episodes.csv")
    add(2, may_raise=False)
    with pytest.raises(rlrun.RunError, match=r"episodes\.csv: Permission denied; close any program .* Excel"):
        add(3)
    add(4)
    state = logger.state()
    refusals.clear()
    if resumes:
        (logger := RunLogger(Path())).restore(state)
    add(5)
    assert Path("episodes.csv").read_text().splitlines()[1:] == [f"{step},0,1,2,3" for step in range(1, 6)]


def test_a_run_whose_log_excel_held_resumes_with_every_row(hold, monkeypatch):
    rlrun.train(small_config(), out="whole")
    rlrun.train(small_config(train__steps=300), out="run")
    (refusals := hold("open", "episodes.csv")).clear()

    def open_excel_and_add(*arguments, add=RunLogger.add_episodes):
        refusals.extend([None] * 100)
        add(*arguments)

    with monkeypatch.context() as patch, pytest.raises(rlrun.RunError, match="Excel"):
        patch.setattr(RunLogger, "add_episodes", open_excel_and_add)
        rlrun.resume("run", {"train.steps": 1000})
    with pytest.raises(rlrun.RunError, match="Excel"):  # Excel is still open.
        rlrun.resume("run", {"train.steps": 1000})
    refusals.clear()
    assert max(Path("run/checkpoints").iterdir()).name > "step-000000000300.safetensors"
    rlrun.resume("run", {"train.steps": 1000})
    assert logs_of("run") == logs_of("whole") and weights_of("run") == weights_of("whole")


def test_a_reader_of_the_weights_is_waited_for_briefly(hold):
    refusals = hold("replace", "*best.safetensors", times=3)
    assert rlrun.train(small_config(train__steps=100), out="run").steps == 100 and not refusals
    before = Path("run/best.safetensors").read_bytes()
    hold("replace", "*best.safetensors")
    with pytest.raises(rlrun.RunError, match=r"best\.safetensors: Permission denied; close any program"):
        rlrun.resume("run", {"train.steps": 200})
    assert Path("run/best.safetensors").read_bytes() == before


def test_an_old_checkpoint_that_is_held_is_deleted_later(hold):
    rlrun.train(small_config(train__steps=100), out="run")
    refusals = hold("unlink", "step-*")
    assert rlrun.resume("run", {"train.steps": 200}).steps == 200 and len(list(Path("run/checkpoints").iterdir())) == 3
    refusals.clear()
    rlrun.resume("run", {"train.steps": 300})
    assert len(list(Path("run/checkpoints").iterdir())) == 2
