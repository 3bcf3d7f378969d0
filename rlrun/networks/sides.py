"""The networks of several sides as one module, so that one file holds their weights."""

from torch import Tensor, nn

from rlrun.config.schema import NetworkConfig
from rlrun.networks.cores import Carry
from rlrun.networks.network import NO_EXTRAS, Extras, Network
from rlrun.spaces.task import TaskSpec


class SideNetworks(Network):
    """The sides share no weight, and each has its own mixer, scaling and unit of value."""

    def __init__(self, config: NetworkConfig, task: TaskSpec, sides: list[Network]) -> None:
        super().__init__(config, task)
        self.sides = nn.ModuleList(sides)

    def forward(self, obs: Tensor, carry: Carry = None, extras: Extras = NO_EXTRAS) -> tuple[Tensor, Carry]:
        raise TypeError("the sides' rows differ, so no pass serves them all; call one of `side_networks(network)`")


def side_networks(network: Network) -> list[Network]:
    """Gives each side's network, or the only one."""
    if not isinstance(network, SideNetworks):
        return [network]
    return [side for side in network.sides if isinstance(side, Network)]


def side_prefix(index: int) -> str:
    """Gives what the names of a side's arrays begin with."""
    return f"sides.{index}."
