"""Kills, a full disk and a read-only folder, all of them real."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rlrun
from tests import soak
from tests.support import ROOT, small_config, weights_of

MOUNTING = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
needs_mounts = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run([*MOUNTING, "mount -t tmpfs none /mnt"]).returncode != 0,
    reason="needs a mount namespace",
)


def with_mounts(script):
    return subprocess.run(
        [*MOUNTING, f'rlrun() {{ PYTHONPATH="{ROOT}" "$0" -m rlrun "$@"; }}; {script}', sys.executable],
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("number", "kind"), list(enumerate(soak.KINDS)))
def test_a_few_endings_of_each_kind(number, kind):
    """Together, the kinds meet every ending."""
    endings = [list(soak.ENDINGS)[index % len(soak.ENDINGS)] for index in (number, number + 4)]
    counts = soak.soak(kind, endings, seed=0)
    assert [counts[ending] for ending in endings] == [1, 1] and counts["runs that matched an unbroken one"] >= 1


def test_a_kill_before_the_first_write_leaves_a_folder_that_can_be_used():
    Path("run").mkdir()
    for name in (".lock", ".partial-config.yaml"):
        Path("run", name).touch()
    assert rlrun.train(small_config(train__steps=10), out="run").steps == 10


@pytest.mark.slow
@needs_mounts
@pytest.mark.parametrize(("free_kb", "where"), [(0, "config.yaml"), (8, "episodes.csv"), (120, "checkpoints")])
def test_a_full_disk_is_named_and_the_last_checkpoint_survives(free_kb, where):
    config = small_config(
        replay__capacity=20_000, train__steps=20_000, eval__episodes=0, log__every=5000, algorithm__train_freq=50
    )
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 5000}, "run")
    before = {path.name: path.read_bytes() for path in Path("run/checkpoints").iterdir()}
    done = with_mounts(
        "mkdir disk && mount -t tmpfs -o size=2m none disk && mv run disk && "
        f"head -c {free_kb}K /dev/zero >disk/free && ! cat /dev/zero >disk/filler 2>/dev/null && rm disk/free && "
        "rlrun resume disk/run train.steps=20000; status=$?; mv disk/run run; exit $status"
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"error: cannot write disk/run/{where}" in done.stderr and "No space left on device" in done.stderr
    assert {path.name: path.read_bytes() for path in Path("run/checkpoints").iterdir()} == before
    assert rlrun.resume("run", {"train.steps": 20_000}).exact_resume and weights_of("run") == weights_of("whole")


@pytest.mark.slow
@needs_mounts
def test_a_read_only_run_is_evaluated_and_not_trained():
    rlrun.train(small_config(train__steps=10), out="run")
    commands = ("resume run", "train frozenlake --out run/new", "eval run")
    done = with_mounts(
        "mount --bind -o ro run run; " + "".join(f"rlrun {one} >/dev/null; echo $?; " for one in commands)
    )
    assert done.stdout.split() == ["2", "2", "0"]
    assert "cannot write to run: Read-only file system" in done.stderr
    assert "cannot make the run folder run/new: Read-only file system" in done.stderr
