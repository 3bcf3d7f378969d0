"""What every network has: its description, its weights as arrays, and under a mixer the team's value."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.config.schema import NetworkConfig
from rlrun.networks.mixers import Mixer
from rlrun.records import Array, InputLayout, Seen
from rlrun.spaces.task import TaskSpec

if TYPE_CHECKING:
    from rlrun.networks.q_network import QNetwork


class Network(nn.Module):
    """Takes rows as `layout` describes them. A team's come in the agents' order, one step after the other."""

    def __init__(self, config: NetworkConfig, task: TaskSpec) -> None:
        super().__init__()
        self.config, self.task, self.noise_width = config, task, 0
        names = task.agents if task.agents > 1 and config.share else 0
        self.layout = InputLayout(config.frame_stack, names, task.action.count * config.last_action)
        self.mixer: Mixer | None = None

    def atoms(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        """`[rows, actions, atoms]`: each action's quantiles, or its one value."""
        raise NotImplementedError

    def of_agent(self, agent: int) -> "QNetwork":
        """The network that takes this agent's rows alone."""
        raise NotImplementedError

    def standardize_inputs(self, obs: Array, alive: Array) -> None:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        """`[rows, actions]`. Without `noise`, `[rows or 1, noise_width]`, a noisy network takes its mean weights."""
        return mean_of(self.atoms(obs, noise))

    def q_values(self, obs: Array) -> Array:
        with torch.no_grad():
            return self.forward(torch.from_numpy(obs).to(self.device)).cpu().numpy()

    def standardize_to(self, seen: Seen) -> None:
        self.standardize_inputs(seen.obs, seen.alive)
        if self.mixer is not None:
            self.mixer.standardize_to(seen)

    def arrays(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: dict[str, Array]) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def mean_of(atoms: Tensor) -> Tensor:
    return atoms.squeeze(-1) if atoms.shape[-1] == 1 else atoms.mean(dim=-1)


def flatten_parameters(network: nn.Module) -> Tensor:
    """One buffer that all the network's parameters view from now on, in their own order."""
    flat = nn.utils.parameters_to_vector(network.parameters()).detach()
    nn.utils.vector_to_parameters(flat, network.parameters())
    return flat


def best_legal(q_values: Array, legal: Array | None) -> Array:
    """The first action of highest value along the last axis; a legal one even where values are not finite."""
    if legal is not None:
        q_values = np.where(legal, np.nan_to_num(q_values), -np.inf)
    return np.asarray(q_values.argmax(axis=-1))
