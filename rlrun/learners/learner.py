"""What the two learners share: the weights, Adam's state and the counts. So they share one checkpoint format."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from typing import ClassVar

import torch

from rlrun.config.schema import AlgorithmConfig
from rlrun.errors import RunError
from rlrun.networks.network import Network, flatten_parameters
from rlrun.records import Array, Rollout, StateDict

ADAM_BETAS = (0.9, 0.999)
CLIP_EPS = 1e-6

# Adam's moments decay into denormal floats, which are slow. This often, those below these sizes become 0.
FLUSH_EVERY = 128
FLUSH_BELOW = (1e-25, 1e-35)

UNDECIDED = -1
"""In `Steps.action`: the agent does not explore on this tick, and the network is to choose."""


class Learner(ABC):
    name: ClassVar[str]

    def __init__(self, network: Network, algorithm: AlgorithmConfig) -> None:
        self.network, self.algorithm = network, algorithm
        self.target_network = deepcopy(network).requires_grad_(False)
        self.weights, self.target_weights = flatten_parameters(network), flatten_parameters(self.target_network)
        self.gradient = torch.zeros_like(self.weights)  # the last update's, before clipping
        self.moments = self.weights.new_zeros((2, len(self.weights)))
        self.updates = 0
        self._totals = self.weights.new_zeros(2, dtype=torch.float64)  # of each update's loss and mean Q
        self._reported = 0

    @abstractmethod
    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        """Draw `count` batches from the replay and update on each, syncing the target network when due."""

    @abstractmethod
    def deciding(self, steps: Rollout, noise: Array | None = None) -> Callable[[int], None]:
        """A function of a tick that gives each UNDECIDED agent its best legal action, under its row of `noise`."""

    def share_input_scaling(self) -> None:
        for mine, targets in zip(self.network.buffers(), self.target_network.buffers(), strict=True):
            targets.copy_(mine)

    def check_finite(self) -> None:
        if not math.isfinite((self._totals.sum() + self.weights.sum()).item()):
            raise RunError(
                f"training diverged: the loss or the weights are not finite after {self.updates:,} updates; "
                "lower algorithm.lr, scale the rewards down, or set algorithm.grad_clip"
            )

    def take_means(self) -> dict[str, float]:
        """The mean loss and Q-value over the updates since the last call."""
        count, self._reported = self.updates - self._reported, self.updates
        loss, q_value = self._totals.tolist()
        self._totals.zero_()
        return {"loss": loss / count, "mean_q": q_value / count} if count else {}

    def state(self) -> StateDict:
        return {
            "network": self.network.arrays(),
            "target_network": self.target_network.arrays(),
            "moments": self.moments.cpu().numpy(),
            "totals": self._totals.cpu().numpy(),
            "updates": self.updates,
            "reported": self._reported,
        }

    def restore(self, state: StateDict) -> None:
        self.network.load_arrays(state["network"])
        self.target_network.load_arrays(state["target_network"])
        self.moments.copy_(torch.tensor(state["moments"]))
        self._totals.copy_(torch.tensor(state["totals"]))
        self.updates, self._reported = state["updates"], state["reported"]
