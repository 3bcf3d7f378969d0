"""Tells an input's outliers, such as a sensor's glitches, from the values that its scaling should follow."""

import numpy as np

from rlrun.records import Array

_SAMPLE_ROWS = 1 << 14
_BULK = 0.9
_FENCE = 5  # in radii of the bulk; for a normal distribution, 8 deviations


def evenly_sampled(rows: Array, most: int = _SAMPLE_ROWS) -> Array:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(np.int64)]


def fences(sample: Array) -> tuple[float, float]:
    """Gives the least and the greatest value of one input that is no outlier.

    The bulk is nine tenths of the values that differ from the median, so a rare event in a constant input is part of
    it. Where counting each value once gives a smaller bulk, that holds, so a code for "no reading" may be common.
    """
    values = np.sort(sample).astype(np.float64)
    median = values[(len(values) - 1) // 2]
    distances = np.sort(np.abs(values[values != median] - median))
    if not len(distances):
        return -np.inf, np.inf
    radius = min(each[int(_BULK * (len(each) - 1))] for each in (distances, np.unique(distances)))
    return median - _FENCE * radius, median + _FENCE * radius
