"""Stands in for `rlrun.views.curve`, since drawing takes longer than a short run."""

import sys

REPLACED = "rlrun.views.curve"


def install():
    sys.modules[REPLACED] = sys.modules[__name__]


def draw_curve(rows, title, path):
    path.touch()
