import atexit
import gc
import os
import signal
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.gpu import stand_in
from tests.startup import no_curve
from tests.trials import InThisProcess

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)

# No run draws its curve, here or in a child process, unless the test asks for the fixture `real_curve`.
no_curve.install()
os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(no_curve.__file__).parent), str(Path(__file__).parents[1])])
# Container images often set this, and then each child process compiles all of rlrun again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Under nohup, child processes would ignore the SIGHUP that tests send them.
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
# A full collection walks all of torch's objects, which takes longer than most tests.
gc.set_threshold(700, 10, 500)
atexit.register(gc.freeze)


@pytest.fixture(autouse=True)
def without_fixed_costs(monkeypatch):
    """No test can see a file reach the disk, and the next test need not free what a failed command left."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr("rlrun.evaluation.garbage._has_failed", False)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    known = set(sys.modules)
    yield
    for name in set(sys.modules) - known:  # The next test may write a module of the same name.
        if str(getattr(sys.modules[name], "__file__", None)).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def real_curve(monkeypatch):
    summary = import_module("rlrun.training.summary")
    monkeypatch.delenv("PYTHONPATH")
    del sys.modules[no_curve.REPLACED]
    monkeypatch.setattr(summary, "draw_curve", import_module(no_curve.REPLACED).draw_curve)
    yield
    no_curve.install()


@pytest.fixture
def trials_in_process(monkeypatch):
    """Makes sweeps and tuning do their trials in this process, and gives the executor."""
    executor = InThisProcess()
    for module in ("sweeps.sweep", "tuning.tune"):
        monkeypatch.setattr(f"rlrun.experiments.{module}.LocalExecutor", lambda prestarted: nullcontext(executor))
    return executor


@pytest.fixture
def card(monkeypatch):
    """Installs the stand-in for a CUDA device, also where there is a real one, and gives its `Card`."""
    with stand_in.installed() as card:
        yield card
        monkeypatch.undo()  # Undoing a patch of torch.cuda later would put the stand-in's function back.


@pytest.fixture(autouse=True)
def on_stand_in(request):
    """A test that is marked `gpu` runs on a real CUDA device if there is one, and else on the stand-in."""
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        request.getfixturevalue("card")
        return True
    return False
