"""The learners of several sides, behind the seam of one."""

from statistics import fmean

import torch
from torch import Tensor

from rlrun.config.schema import NetworkConfig
from rlrun.learners.learner import Learner
from rlrun.networks.sides import SideNetworks
from rlrun.spaces.task import TaskSpec


class SideLearners(Learner):
    """Has no state of its own. Each side's learner draws from that side's replay, and all make as many updates."""

    def __init__(self, config: NetworkConfig, task: TaskSpec, sides: list[Learner]) -> None:
        self._sides = sides
        self.name = " and ".join(dict.fromkeys(side.name for side in sides))
        self.network = SideNetworks(config, task, [side.network for side in sides])

    @property
    def updates(self) -> int:  # type: ignore[override]
        return self._sides[0].updates

    @property
    def weights(self) -> Tensor:  # type: ignore[override]
        return torch.cat([side.weights for side in self._sides])

    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        for side in self._sides:
            side.learn(count, lr, beta)

    def check_finite(self) -> None:
        for side in self._sides:
            side.check_finite()

    def take_means(self) -> dict[str, float]:
        """Gives the means over the sides."""
        each = [side.take_means() for side in self._sides]
        return {name: fmean(means[name] for means in each) for name in each[0]}
