"""Run folders as each format version wrote them. They are never written again."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_origin, get_type_hints, is_typeddict

import numpy as np
import pytest

import rlrun
from rlrun.records import state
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


def keys_missing(saved, declared):
    """Gives the keys of a TypedDict, and of those inside it, that `saved` lacks."""
    missing = sorted(declared.__required_keys__ - saved.keys())
    for key, kind in get_type_hints(declared).items():
        for inner in filter(is_typeddict, (kind, *get_args(kind))):
            if saved.get(key) is not None and get_origin(kind) is not dict:
                missing += [f"{key}.{name}" for name in keys_missing(saved[key], inner)]
    return missing


@pytest.mark.parametrize("name", RUNS)
def test_a_migrated_checkpoint_has_every_key_of_todays_format(name):
    saved = load_checkpoint(HERE / name / "checkpoints", print)
    source = saved["agent"]["source"]
    assert keys_missing(saved, state.Checkpoint) == []
    assert keys_missing(source, state.EnvState if "actor" in source else state.DatasetState) == []
    assert keys_missing(saved["hooks"]["evaluation"], state.EvaluationState) == []
    assert keys_missing(saved["hooks"]["metrics"], state.MetricsState) == []


@pytest.mark.parametrize("name", ["v1/single", "v2/single", "v2/defaults", "v2/game"])
def test_a_resume_knows_that_the_evaluations_had_todays_settings(name):
    shutil.copytree(HERE / name, "run")
    before = load_checkpoint(Path("run/checkpoints"), print)["hooks"]["evaluation"]
    rlrun.resume("run", {"train.steps": 250})
    assert load_checkpoint(Path("run/checkpoints"), print)["hooks"]["evaluation"]["judged_by"] == before["judged_by"]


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
