"""Measures the sizes of rewards, from which `algorithm.reward_scale: auto` takes its unit."""

import math
from typing import NamedTuple, Self

import numpy as np

from rlrun.records import Array

LARGEST_SCALED_REWARD = 10
_PENALTY_GAP = 15  # the factor by which penalties must exceed all other rewards to be a group of their own
_SWAMPING = 10
_COMMON_SHARE = 0.005  # At this share, half of all batches hold such a step.


class RewardSizes(NamedTuple):
    """Describes the rewards of some steps. All sizes are 0 if none is paid."""

    typical: float = 0.0
    """The median size of the nonzero rewards, without penalties that are far larger than all others."""
    largest: float = 0.0
    largest_gain: float = 0.0
    penalty_rms: float = 0.0
    """The root mean square of the negative rewards, over all steps."""
    paid_share: float = 0.0
    large_share: float = 0.0
    """The share of steps whose reward has at least a tenth of the largest size."""
    rms: float = 0.0
    """The root mean square over all steps."""

    @classmethod
    def of(cls, rewards: Array) -> Self:
        if not len(paid := rewards[rewards != 0].astype(np.float64)):
            return cls()
        paid = paid[np.argsort(np.abs(paid))]
        sizes = ordinary = np.abs(paid)
        for count in np.flatnonzero(sizes[1:] > _PENALTY_GAP * sizes[:-1]) + 1:
            # The rewards above a gap are penalties, unless those below it are just a few tiny costs.
            if (paid[count:] < 0).all() and (10 * count >= len(paid) or (paid[:count] > 0).any()):
                ordinary = sizes[:count]
        return cls(
            typical=float(np.median(ordinary)),
            largest=float(sizes[-1]),
            largest_gain=float(paid.max(initial=0)),
            penalty_rms=math.sqrt(np.square(paid[paid < 0]).sum() / rewards.size),
            paid_share=len(paid) / rewards.size,
            large_share=np.count_nonzero(sizes >= sizes[-1] / 10) / rewards.size,
            rms=math.sqrt(np.square(paid).sum() / rewards.size),
        )

    def typical_return(self, horizon: float) -> float:
        """Gives the size of a return if the typical rewards within `horizon` steps had random signs."""
        return self.typical * math.sqrt(max(horizon * self.paid_share, 1))

    def are_swamped(self) -> bool:
        """Whether the noise of penalties hides the differences that the other rewards make."""
        return self.penalty_rms > _SWAMPING * self.typical and self.largest >= _SWAMPING * self.largest_gain

    def least_unit(self, largest_before: float) -> float:
        """Gives the least unit at which the largest reward is learned. Gradient clipping shrinks a rare, large one.

        A penalty that is common or known already may be up to 10,000 units, so that the gains stay visible beside it.
        """
        unit = self.largest / LARGEST_SCALED_REWARD
        if self.largest_gain and (self.large_share >= _COMMON_SHARE or self.largest < 4 * largest_before):
            return min(unit, max(100 * self.largest_gain, self.largest / 10_000))
        return unit
