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
    """Returns the best evaluation, and as a tie-break the mean, which is higher for a run that learned sooner."""
    return rounded(max(evaluations)), rounded(fmean(evaluations))


def cutoffs_from(curves: Sequence[Curve]) -> Cutoffs:
    """Returns the median progress of the best trials at each step. `curves` is sorted, with the best trial first.

    The median of all trials would prune less and less as the sampler improves.
    """
    cutoffs = {}
    for step in set().union(*curves):
        rivals = list(islice((curve for curve in curves if curve and min(curve) <= step <= max(curve)), RIVALS))
        if len(rivals) >= FEWEST_RIVALS:
            cutoffs[step] = median_low(progress([curve[at] for at in curve if at <= step]) for curve in rivals)
    return cutoffs


def falls_short(curve: Curve, cutoffs: Cutoffs, length: int | None, learning_starts: int) -> bool:
    """Says whether to prune a trial now. Only its first evaluation after each quarter of the run can do so.

    No trial is pruned before twice its `learning_starts`. Without a `length` in steps, the run is taken to be as
    long as the best trials were.
    """
    *_, before, step = 0, 0, *curve
    known = sorted(cutoffs)
    if not known or step < max(known[0], 2 * learning_starts):
        return False
    is_due = any(before < share * (length or known[-1]) <= step for share in SHARES)
    return is_due and progress(curve.values()) < cutoffs[max(at for at in known if at <= step)]
