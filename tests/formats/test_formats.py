"""Run folders as each format version wrote them. They are never written again."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rlrun
from rlrun.store import archive
from rlrun.store.checkpoints import load_checkpoint
from tests.formats.write_runs import answers
from tests.support import metrics_of

HERE = Path(__file__).parent
RUNS = sorted(f"{path.parent.parent.name}/{path.parent.name}" for path in HERE.glob("v*/*/config.yaml"))

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:the predicted start value")


def test_todays_format_is_among_them():
    assert f"v{archive.FORMAT_VERSION}/single" in RUNS


@pytest.mark.parametrize("name", RUNS)
def test_it_evaluates_and_resumes(name):
    version, run = name.split("/")
    shutil.copytree(HERE / version, ".", dirs_exist_ok=True)
    expected, found, rows = json.loads(Path("answers.json").read_text())[run], answers(run), metrics_of(run)
    assert found == {key: pytest.approx(value, abs=1e-4) for key, value in expected.items()}

    def learner():
        return load_checkpoint(Path(run, "checkpoints"), print)["agent"]["learner"]

    before = learner()
    rlrun.resume(run)
    np.testing.assert_equal(learner(), before)
    result = rlrun.resume(run, {"train.steps": 200})
    assert result.exact_resume and result.steps == 200 and result.updates > before["updates"] > 0
    assert metrics_of(run)[: len(rows)] == rows


@pytest.mark.parametrize("file", ["best.safetensors", "checkpoints/step-000000000130.safetensors"])
def test_a_later_version_is_refused_by_name_and_left_alone(file, monkeypatch):
    shutil.copytree(HERE / "v1/single", "run")
    with monkeypatch.context() as later:
        later.setattr(archive, "FORMAT_VERSION", 99)
        archive.save(Path("run", file), "anything", {})
    with pytest.raises(
        rlrun.UserError, match=f"{file}: has format 99, and this rlrun reads {archive.FORMAT_VERSION}; upgrade rlrun"
    ):
        (rlrun.evaluate if file.startswith("best") else rlrun.resume)("run")
    assert Path("run", file).exists()


def test_reading_a_run_unpickles_nothing():
    script = f"""
import pathlib, sys, rlrun, rlrun.policy.weights
from rlrun.store.checkpoints import load_checkpoint
sys.addaudithook(lambda event, arguments: event.startswith("pickle") and sys.exit(event))
for run in {[str(HERE / run) for run in RUNS]}:
    rlrun.load(run), load_checkpoint(pathlib.Path(run, "checkpoints"), print)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
