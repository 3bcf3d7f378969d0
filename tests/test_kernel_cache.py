"""The cache of kernels, in real processes that each compile or load one small kernel."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rlrun.kernels.cache import UNUSED_DAYS
from tests.support import ROOT

pytestmark = pytest.mark.slow

# Slot 0 of two is an episode's first, so the frame before it is `BEFORE_EPISODE`.
SCRIPT = """
import numpy as np
from rlrun.kernels.compiled import announcing_compilation
from rlrun.replay.sampling import _fill_earlier_frames
{before}
frame_indices = np.zeros((1, 2), np.int64)
with announcing_compilation(lambda notice: print("compiled", end=" ")):
    _fill_earlier_frames(frame_indices, np.array([True, False]), 1)
print(frame_indices[0, 0])
"""


def run(cache="cache", before="", source=ROOT):
    environment = os.environ | {"PYTHONPATH": str(source), "NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", SCRIPT.format(before=before)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def cached_files():
    return [path for path in Path("cache").rglob("*") if path.is_file()]


def test_a_damaged_file_is_compiled_again_and_replaced():
    assert run() == "compiled -1"
    (file,) = cached_files()
    whole = file.read_bytes()
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]):
        file.write_bytes(damaged)
        assert run() == "compiled -1"
    assert run() == "-1"


@pytest.mark.parametrize("collects", [False, True])
def test_compiling_leaves_garbage_collection_as_it_was(collects):
    before = f"import atexit, gc; {collects} or gc.disable(); atexit.register(lambda: print(gc.isenabled()))"
    assert run(before=before).split() == ["compiled", "-1", str(collects)]


def test_a_cache_that_cannot_be_made_is_done_without():
    Path("file").touch()
    assert run(cache="file/cache") == "compiled -1"


def test_a_full_disk_leaves_no_file_behind():
    pytest.importorskip("resource")
    assert run(before="import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))") == "compiled -1"
    assert not cached_files()


def test_a_changed_constant_in_a_file_without_kernels_gives_no_stale_kernel():
    shutil.copytree(ROOT / "rlrun", "copy/rlrun", ignore=shutil.ignore_patterns("__pycache__"))
    assert (run(), run(source="copy")) == ("compiled -1", "-1")
    records = Path("copy/rlrun/records/experience.py")
    records.write_text(records.read_text("utf-8").replace("BEFORE_EPISODE = -1", "BEFORE_EPISODE = -7"), "utf-8")
    assert run(source="copy") == "compiled -7"


def test_a_numba_that_cannot_save_kernels_still_runs_them():
    assert run(before="from numba.core import compiler; del compiler.CompileResult._reduce") == "compiled -1"
    assert not cached_files()


def test_folders_that_no_version_has_used_for_long_are_pruned():
    long_ago, lately = (time.time() - days * 86_400 for days in (UNUSED_DAYS + 1, UNUSED_DAYS - 1))

    def folder(name, used):
        path = Path("cache/rlrun", name)
        path.mkdir(parents=True)
        (path / "draw.kernel").touch()
        os.utime(path, (used, used))
        return path

    folders = [folder("a" * 16, long_ago), folder("b" * 16, lately), folder("notes", long_ago)]
    assert run() == "compiled -1"
    assert [path.exists() for path in folders] == [False, True, True]

    (used,) = Path("cache/rlrun").glob("*/_fill*.kernel")
    os.utime(used.parent, (long_ago, long_ago))
    assert run() == "-1"
    assert used.parent.stat().st_mtime > lately
