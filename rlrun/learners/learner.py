"""A learner turns batches into new weights. The two learners share this state, and so one checkpoint format."""

import math
from abc import ABC, abstractmethod
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.config.schema import AlgorithmConfig, value_at
from rlrun.errors import ConfigError, RunError
from rlrun.networks.network import Network
from rlrun.records import Capture, eagerly
from rlrun.records.state import LearnerState

ADAM_BETAS = (0.9, 0.999)
CLIP_EPS = 1e-6

# Adam's moments decay into denormal floats, which are slow. So the tiny ones are set to 0 at intervals.
FLUSH_EVERY = 128
FLUSH_BELOW = (1e-25, 1e-35)


class Learner(ABC):
    """Holds both networks' parameters as flat buffers, Adam's moments, and the sums of the loss and its metrics."""

    name: str

    def __init__(self, network: Network, algorithm: AlgorithmConfig, metric_names: tuple[str, ...]) -> None:
        self.network = network
        self.algorithm = algorithm
        self.capture: Capture = eagerly
        self.target_network = deepcopy(network).requires_grad_(False)
        self.weights, self.target_weights = flatten_parameters(network), flatten_parameters(self.target_network)
        self.gradient = torch.zeros_like(self.weights)  # the last update's, before clipping
        self.moments = self.weights.new_zeros((2, len(self.weights)))
        self.updates = self._reported = 0
        self.alpha = self.weights.new_tensor(value_at(algorithm.munchausen_alpha, 0), dtype=torch.float64)
        """Munchausen's. Programs and CUDA graphs read it in place, so that it can follow a schedule."""
        self.target_tau = np.array(float(algorithm.target_tau))
        """Programs read this in place too."""
        self._sum_names = ("loss", *metric_names)
        self._sums = self.weights.new_zeros(len(self._sum_names), dtype=torch.float64)

    @abstractmethod
    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        """Samples `count` batches from the replay and updates on each, syncing the target network when due."""

    def check_finite(self) -> None:
        if not math.isfinite((self._sums.sum() + self.weights.sum()).item()):
            raise RunError(
                f"training diverged: the loss or the weights are not finite after {self.updates:,} updates; "
                "lower algorithm.lr, scale the rewards down, or set algorithm.grad_clip"
            )

    def take_means(self) -> dict[str, float]:
        """Gives the means of the loss and its metrics over the updates since the last call."""
        count = self.updates - self._reported
        self._reported = self.updates
        means = {name: total / count for name, total in self._named_sums().items() if count}
        if self.algorithm.imitation:  # Imitation has no Q-values, and its loss is CQL's penalty alone.
            means = {name: mean for name, mean in means.items() if name == "loss"}
        self._sums.zero_()
        return means

    def state_dict(self) -> LearnerState:
        return {
            "network": self.network.arrays(),
            "target_network": self.target_network.arrays(),
            "moments": self.moments.cpu().numpy(),
            "sums": self._named_sums(),
            "updates": self.updates,
            "reported": self._reported,
        }

    def load_state_dict(self, state: LearnerState) -> None:
        shapes = [
            {name: array.shape for name, array in one.items()} for one in (state["network"], self.network.arrays())
        ]
        if shapes[0] != shapes[1]:
            raise ConfigError("network", "has other layers than the checkpoint's; put config.yaml back as it was")
        self.network.load_arrays(state["network"])
        self.target_network.load_arrays(state["target_network"])
        self.moments.copy_(torch.tensor(state["moments"]))
        self._sums.copy_(self._sums.new_tensor([state["sums"].get(name, 0) for name in self._sum_names]))
        self.updates, self._reported = state["updates"], state["reported"]

    def _named_sums(self) -> dict[str, float]:
        return dict(zip(self._sum_names, self._sums.tolist(), strict=True))


def learned_parameters(network: Network) -> list[nn.Parameter]:
    """Gives the parameters, without those that a user's torso has frozen."""
    frozen = {id(torso.module.get_parameter(name)) for torso in network.users_torsos for name in torso.frozen}
    return [parameter for parameter in network.parameters() if id(parameter) not in frozen]


def flatten_parameters(network: Network) -> Tensor:
    """Makes one buffer that all the network's learned parameters view from now on, in their own order."""
    flat = nn.utils.parameters_to_vector(parameters := learned_parameters(network)).detach()
    nn.utils.vector_to_parameters(flat, parameters)
    return flat
