"""The interquartile mean (Agarwal et al., 2021), its confidence interval, and the ranking by it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlrun.records import Array

FEW_SEEDS = 5
Interval = tuple[float, float]


class Standing(NamedTuple):
    """One sample's place in a ranking."""

    position: int  # The sample's index in the argument of `ranking`.
    iqm: float | None
    ci: Interval | None
    overlaps: list[int]  # The ranks, from 1, whose intervals overlap this one.


def rounded(value: float) -> float:
    """Rounds to nine digits, so that the exact returns of equally good policies compare as equal."""
    return float(f"{value:.9g}")


def interquartile_mean(values: Array) -> Array:
    """Averages over the first axis. Sorting makes the rounding the same for any order of the seeds."""
    from scipy.stats import trim_mean

    return np.asarray(trim_mean(np.sort(values, axis=0), 0.25))


def half_width(values: Array) -> Array:
    """Returns half the width of the 95% interval around the interquartile mean, over the first axis.

    It is the wider of two Student's t intervals: the mean's, and Yuen's for the trimmed mean. Yuen's alone is too
    narrow where the middle seeds are tied, and a bootstrap is too narrow for the few seeds that sweeps have.
    """
    from scipy.stats import t

    ordered = np.sort(values, axis=0)
    count = len(values)

    def trimming(cut: int) -> Array:
        winsorized = ordered.clip(ordered[cut], ordered[-cut - 1])
        kept = count - 2 * cut
        return np.asarray(t.ppf(0.975, kept - 1) * np.sqrt(winsorized.var(axis=0) * count / (kept * (kept - 1))))

    return np.asarray(np.maximum(trimming(0), trimming(count // 4)))


def ranking(samples: Sequence[Sequence[float]], merits: Sequence[Any] = ()) -> list[Standing]:
    """Ranks the samples by `merits`, or by their interquartile means. The highest is first, empty ones last."""
    standings = [_standing(position, np.array(values, float)) for position, values in enumerate(samples)]
    merits = merits or [-math.inf if one.iqm is None else rounded(one.iqm) for one in standings]
    standings.sort(key=lambda one: merits[one.position], reverse=True)
    for one in standings:
        one.overlaps.extend(
            rank for rank, other in enumerate(standings, 1) if other is not one and _overlap(one.ci, other.ci)
        )
    return standings


def verdict(intervals: Sequence[Interval | None], counts: Sequence[int]) -> str:
    """Says what a ranking does and does not show. Both lists are in the ranking's order."""
    ranked = [interval for interval, count in zip(intervals, counts, strict=True) if count]
    if not ranked:
        return "No run has a final evaluation."
    sentences = []
    if rivals := [str(rank) for rank, other in enumerate(ranked[1:], 2) if _overlap(ranked[0], other)]:
        whose = f"that of rank {rivals[0]}" if len(rivals) == 1 else f"those of ranks {', '.join(rivals)}"
        sentences.append(f"The best interval overlaps {whose}: these seeds do not settle which is better.")
    elif ranked[0] and any(ranked[1:]):
        sentences.append("The best interval overlaps no other.")
    if 1 in counts:
        sentences.append("One seed gives no interval, and proves little.")
    if any(1 < count < FEW_SEEDS for count in counts):
        sentences.append(f"With fewer than {FEW_SEEDS} seeds, an outcome that only some seeds have is easily missed.")
    return " ".join(sentences)


def _standing(position: int, values: Array) -> Standing:
    if not len(values):
        return Standing(position, None, None, [])
    iqm = float(interquartile_mean(values))
    half = float(half_width(values)) if len(values) > 1 else None
    return Standing(position, iqm, None if half is None else (iqm - half, iqm + half), [])


def _overlap(one: Interval | None, other: Interval | None) -> bool:
    if one is None or other is None:
        return False
    # Exact returns of equally good policies differ by rounding.
    start, end = max(one[0], other[0]), min(one[1], other[1])
    return start <= end or math.isclose(start, end)
