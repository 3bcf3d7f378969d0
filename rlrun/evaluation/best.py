"""Keeps the best weights that a run's evaluations have found."""

import math
from dataclasses import dataclass

from rlrun.networks.network import Network
from rlrun.policy.weights import snapshot
from rlrun.records import StateDict


@dataclass
class BestModelTracker:
    weights: StateDict | None = None
    best_return: float | None = None
    best_step: int | None = None
    last_return: float | None = None
    last_step: int | None = None

    def record(self, network: Network, value: float, step: int) -> None:
        """The later weights win a tie. Exact returns that differ only by rounding count as a tie."""
        self.last_return, self.last_step = value, step
        if self.best_return is None or value > self.best_return or math.isclose(value, self.best_return, rel_tol=1e-12):
            self.weights, self.best_return, self.best_step = snapshot(network), value, step
