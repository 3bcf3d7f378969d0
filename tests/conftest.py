import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.gpu import stand_in

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def card(monkeypatch):
    """Installs the stand-in for a CUDA device, also where there is a real one, and gives its `Card`."""
    # Drawing is slow beside these short runs, and uses no device.
    monkeypatch.setattr("rlrun.views.curve.draw_curve", lambda rows, name, path: path.touch())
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
