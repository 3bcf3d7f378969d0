"""The rule that prunes a trial: at each quarter of its run, it must keep up with the median of the best trials."""

from collections.abc import Collection, Sequence
from itertools import islice
from statistics import fmean, median_low

from rlrun.experiments.statistics import rounded

SHARES = (0.25, 0.5, 0.75)
RIVALS, FEWEST_RIVALS = 5, 3

Curve = dict[int, float]
"""Maps steps to a run's evaluations there, in order. Runs may be evaluated at different steps."""
Cutoffs = dict[int, tuple[float, float]]
"""Maps a step to the `progress` that a trial must show by then."""


def progress(evaluations: Collection[float]) -> tuple[float, float]:
    """The best evaluation counts first, as a run keeps its best weights. The mean favours who got there sooner."""
    return rounded(max(evaluations)), rounded(fmean(evaluations))


def cutoffs_from(curves: Sequence[Curve]) -> Cutoffs:
    """Each curve holds a trial's evaluations so far, and the best trial comes first.

    The median of all trials would prune less and less as the sampler improves. That of the best keeps pace, and is low
    where the best trials started slowly.
    """
    cutoffs = {}
    for step in set().union(*curves):
        rivals = list(islice((curve for curve in curves if curve and min(curve) <= step <= max(curve)), RIVALS))
        if len(rivals) >= FEWEST_RIVALS:
            cutoffs[step] = median_low(progress([curve[at] for at in curve if at <= step]) for curve in rivals)
    return cutoffs


def falls_short(curve: Curve, cutoffs: Cutoffs, length: int | None, learning_starts: int) -> bool:
    """Judges a trial at its first evaluation in each later quarter, once it has learned for half of its steps.

    Without a `length` in steps, a run is taken to be as long as the rivals' were.
    """
    *_, before, step = 0, 0, *curve
    known = sorted(cutoffs)
    if not known or step < max(known[0], 2 * learning_starts):
        return False
    is_due = any(before < share * (length or known[-1]) <= step for share in SHARES)
    return is_due and progress(curve.values()) < cutoffs[max(at for at in known if at <= step)]
