"""A network of action ids as one that values a Discrete environment's actions."""

from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from rlrun.errors import ConfigError
from rlrun.networks.cores import Carry
from rlrun.networks.network import NO_EXTRAS, Extras, Network, candidate_values
from rlrun.spaces.task import TaskSpec


class IndicesAsIds(Network):
    """The state is the observation of the task `played`, and an action's index is its id."""

    def __init__(self, network: Network, played: TaskSpec, name: str) -> None:
        _require_indices(played)
        if not network.task.takes_states_of(played.observation.inputs):
            theirs, ours = network.task.observation.width, played.observation.describe()
            raise ConfigError("env", f"the logged states have {theirs} values, and {name} has {ours}")
        super().__init__(network.config, played)
        self.network = network

    @property
    def q_networks(self) -> list[Any]:
        return [self]

    @property
    def value_unit(self) -> Tensor:
        """`candidate_values` has applied the inner network's."""
        return torch.ones(1, device=self.device)

    def forward(self, obs: Tensor, carry: Carry = None, extras: Extras = NO_EXTRAS) -> tuple[Tensor, Carry]:
        if self.task.observation.kind == "index":
            obs = (obs == torch.arange(self.task.observation.inputs, device=obs.device)).float()
        ids = torch.arange(self.task.action.count, device=obs.device).expand(len(obs), -1)
        values, carry = candidate_values(self.network, obs, ids, carry)
        return values.unsqueeze(2), carry


def ids_for_indices(played: TaskSpec, widths_of: TaskSpec | None) -> TaskSpec:
    """Describes a Discrete environment as states and ids. It takes a wider state from `widths_of`, if that pads."""
    _require_indices(played)
    spec = replace(TaskSpec.of_live_ids(played.observation.inputs), played_in=played.members[0])
    spec = spec.with_states_of(widths_of) if widths_of else spec
    return replace(spec, gives_masks=(played.masked,), mask_keys=played.mask_keys, wrappers=played.wrappers)


def _require_indices(played: TaskSpec) -> None:
    if played.team or played.observation.kind == "frames" or played.action.shape:
        raise ConfigError(
            "env", "must have one agent, no images, and Discrete actions whose indices are the logged ids"
        )
