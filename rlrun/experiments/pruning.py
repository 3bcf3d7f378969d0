"""The rule that prunes a trial: at each quarter of its run, it must keep up with the median of the best trials."""

import math
from collections.abc import Sequence
from statistics import fmean, median_low

from rlrun.experiments.statistics import rounded

SHARES = (0.25, 0.5, 0.75)
RIVALS, FEWEST_RIVALS = 5, 3

Cutoffs = dict[int, tuple[float, float]]
"""Maps a number of evaluations to the `progress` that a trial must show after so many."""


def progress(curve: Sequence[float]) -> tuple[float, float]:
    """The best evaluation counts first, as a run keeps its best weights. The mean favours who got there sooner."""
    return rounded(max(curve)), rounded(fmean(curve))


def cutoffs_from(curves: Sequence[Sequence[float]], evaluations_a_run: int) -> Cutoffs:
    """Each curve holds a trial's evaluations so far, and the best trial comes first.

    The median of all trials would prune less and less as the sampler improves. That of the best keeps pace, and is low
    where the best trials started slowly.
    """
    cutoffs = {}
    for count in {math.ceil(share * evaluations_a_run) for share in SHARES} - {0, evaluations_a_run}:
        rivals = [progress(curve[:count]) for curve in curves if len(curve) >= count][:RIVALS]
        if len(rivals) >= FEWEST_RIVALS:
            cutoffs[count] = median_low(rivals)
    return cutoffs


def falls_short(curve: Sequence[float], cutoffs: Cutoffs) -> bool:
    return len(curve) in cutoffs and progress(curve) < cutoffs[len(curve)]
