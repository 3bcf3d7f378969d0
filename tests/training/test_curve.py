import math
from importlib import import_module

import pytest
from PIL import Image


@pytest.fixture
def curve(real_curve):
    return import_module("rlrun.views.curve")


def test_ticks_by_hand(curve):
    assert curve.ticks(0, 20_000, 8) == [0, 5000, 10_000, 15_000, 20_000]
    assert curve.ticks(-0.05, 1.05, 6) == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 1])


@pytest.mark.parametrize("values", [[], [0], [5, 5], [-1e30, 1e30], [1e-30, 2e-30], [None, math.nan, math.inf, 1]])
def test_any_metrics_are_drawn(curve, values, tmp_path):
    rows = [{"step": step, "epsilon": 1, "eval_return": value} for step, value in enumerate(values)]
    curve.draw_curve(rows, "$game\n蛇", tmp_path / "curve.png")
    colours = {colour for _, colour in Image.open(tmp_path / "curve.png").getcolors(1 << 16)}
    assert ((0xD9, 0x54, 0x1E) in colours) == bool(values)
