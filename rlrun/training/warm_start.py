"""How a run that starts from trained weights begins to learn and to explore.

Fitting a small replay undoes a good policy, even at a hundredth of the usual rate. So the rate stays near 0 until the
run has played half as many steps as the weights had, unless their return shows that the task has changed.
"""

import math

from msgspec import Struct

EPSILON_IF_CHANGED = 1.0
STEPS_IF_CHANGED = 2000
STEPS_IF_UNKNOWN = 20_000
_STANDARD_ERRORS = 3
_LEAST_CHANGE = 0.1  # as a share of the earlier return


class Record(Struct, frozen=True):
    """What a weights file says of its training: the steps played, its ancestors' too, and the weights' evaluation."""

    steps: int = 0
    mean_return: float | None = None
    error: float | None = None
    episodes: int | None = None


class WarmStart(Struct, frozen=True):
    """The default is a run from nothing, which has its full rate at once."""

    inherited: Record = Record()
    has_changed: bool | None = None
    """Whether the inherited weights earn another return than they did. It is None until both are known."""

    @property
    def ramp_steps(self) -> float:
        most = STEPS_IF_UNKNOWN if self.has_changed is None else STEPS_IF_CHANGED if self.has_changed else math.inf
        return min(self.inherited.steps / 2, most)

    def rate_factor(self, steps: int) -> float:
        return (steps / ramp) ** 4 if steps < (ramp := self.ramp_steps) else 1.0


def differ(before: Record, now: Record) -> bool:
    """Whether the mean returns differ by several standard errors.

    Both get the larger of the two deviations, since a few episodes may happen to be alike.
    """
    then = before.mean_return or 0
    gap = abs(then - (now.mean_return or 0))
    counts = [record.episodes or 1 for record in (before, now)]
    deviation = max((record.error or 0) * math.sqrt(count) for record, count in zip((before, now), counts, strict=True))
    error = deviation * math.sqrt(sum(1 / count for count in counts))
    return gap > max(_STANDARD_ERRORS * error, _LEAST_CHANGE * abs(then))
