"""The Network seam: `(obs, carry, extras) -> (values, carry)`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.config.schema import Config, NetworkConfig
from rlrun.errors import ConfigError
from rlrun.networks.candidates import Candidates
from rlrun.networks.cores import Carry, GRUCore, NoMemory, Unroll
from rlrun.networks.heads import Head
from rlrun.networks.mixers import Mixer, QMixer
from rlrun.networks.outliers import evenly_sampled
from rlrun.networks.sets import Set
from rlrun.networks.standardizer import LARGEST_FLOAT32, Readings, Standardizer
from rlrun.networks.torso import Torso, input_layout
from rlrun.networks.users_torso import UsersTorso
from rlrun.records import Array, StoredSteps
from rlrun.spaces.nesting import Keys
from rlrun.spaces.task import TaskSpec
from rlrun.values.kind import ValueKind


class Extras(NamedTuple):
    noise: Tensor | None = None
    """`[rows or 1, noise_width]`. Without it, a noisy network takes its mean weights."""
    candidates: Candidates | None = None
    """The ids that a `CandidateHead` is to value."""
    unroll: Unroll | None = None
    """Without it, all rows are of one time step."""


NO_EXTRAS = Extras()


class Network(nn.Module, ABC):
    """Values actions for input rows as `layout` describes them. A team's rows come in the order of its agents."""

    reward_sizes: Tensor
    """`[2]`: the typical and the largest size of the rewards that it has learned from, or zeros."""
    close_gap: Tensor
    """`[1]`, in units of the reward. The loss of an action that is worse than the best by more counts for less."""
    temperature: Tensor
    """`[1]`, in units of the reward. Above 0, the policy draws from the softmax of the legal values divided by it."""

    def __init__(self, config: NetworkConfig, task: TaskSpec) -> None:
        super().__init__()
        self.config = config
        self.task = task
        self.layout = input_layout(config, task)
        self.noise_width = 0
        self.mixer: Mixer | None = None
        self.register_buffer("reward_sizes", torch.zeros(2))
        self.register_buffer("close_gap", torch.full((1,), LARGEST_FLOAT32))
        self.register_buffer("temperature", torch.zeros(1))

    @abstractmethod
    def forward(self, obs: Tensor, carry: Carry = None, extras: Extras = NO_EXTRAS) -> tuple[Tensor, Carry]:
        """From `[rows, row_width]` to `[rows, actions, atoms]`, or with candidates to `[candidates, atoms]`."""

    @property
    def q_networks(self) -> list["QNetwork"]:
        """Each agent's network, or the only one."""
        return [module for module in self.modules() if isinstance(module, QNetwork)]

    @cached_property
    def heads(self) -> list[Head]:
        return [module for module in self.modules() if isinstance(module, Head)]

    @property
    def users_torsos(self) -> list[UsersTorso]:
        return [member.torso for member in self.q_networks if isinstance(member.torso, UsersTorso)]

    @property
    def history_keys(self) -> list[str]:
        """Names the settings by which its values depend on an episode's earlier steps."""
        uses = {
            "network.memory": self.config.carry_width,
            "network.frame_stack": self.layout.stack > 1,
            "network.last_action": self.layout.last_action_width,
        }
        return list(filter(uses.get, uses))

    @property
    def kind(self) -> ValueKind:
        """What the outputs of `forward` mean. All agents' networks have equal ones."""
        return self.heads[0].kind

    @property
    def value_unit(self) -> Tensor:
        """`[1]`. A value times this is in units of the shaped reward."""
        return self.heads[0].value_unit

    @property
    def scaled_temperature(self) -> Tensor:
        """`[1]`, in the unit of the outputs of `forward`."""
        return self.temperature / self.value_unit

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def predict(self, obs: Tensor, carry: Carry = None, extras: Extras = NO_EXTRAS) -> tuple[Tensor, Carry]:
        """Gives the Q-values in units of the shaped reward, and the next carry."""
        atoms, carry = self.forward(obs, carry, extras)
        return self.heads[0].q_of(atoms), carry

    def q_values(self, obs: Array) -> Array:
        """Gives `predict`'s Q-values for arrays. With memory, they are those of an episode's first step."""
        return self.step(obs, None)[0]

    @torch.no_grad()
    def step(self, obs: Array, carry: Carry) -> tuple[Array, Carry]:
        """Runs `predict` on arrays."""
        q, carry = self.predict(torch.from_numpy(obs).to(self.device), carry)
        return q.cpu().numpy(), carry

    def set_value_unit(self, unit: float, keeps_values: bool = False) -> None:
        """Changes the unit. With `keeps_values`, the last layers make up for it (van Hasselt et al., 2016)."""
        factor = float(self.value_unit) / unit
        self.temperature /= factor
        if not keeps_values:
            for head in self.heads:
                head.start_in_unit(unit)
        elif isinstance(self.mixer, QMixer):
            self.mixer.rescale(factor)
        else:
            for head in self.heads:
                head.kind.rescale(head.last_parameters(), factor)
        for head in self.heads:
            head.value_unit.fill_(unit)

    def replace_value_unit(self, unit: float) -> None:
        """Changes the unit and keeps the weights, so the values grow or shrink and the policy stays the same."""
        self.temperature *= unit / float(self.value_unit)
        self.reward_sizes.zero_()
        self.close_gap.fill_(LARGEST_FLOAT32)
        for head in self.heads:
            head.value_unit.fill_(unit)

    def cover_rewards(self, config: Config, rewards: Array, terminal: Array) -> None:
        """Makes room for the returns of these shaped rewards. `terminal` marks those after which no value follows."""
        for head in self.heads:
            head.kind.cover(head.last_parameters(), config, rewards / float(self.value_unit), terminal)

    def copy_scaling(self, other: "Network") -> None:
        for own, fitted in zip(self._standardizers, other._standardizers, strict=True):
            own.shift.copy_(fitted.shift)
            own.scale.copy_(fitted.scale)

    @cached_property
    def _standardizers(self) -> list[Standardizer]:
        return [module for module in self.modules() if isinstance(module, Standardizer)]

    def fit_scaling(self, stored: StoredSteps, all_stored: StoredSteps | None = None) -> None:
        """Fits the inputs' scaling. If `stored` has only the newest steps, `all_stored` has the earlier ones too."""
        for standardizer, readings in self._readings(stored, all_stored or stored):
            standardizer.fit(readings)

    def fit_screens(self, stored: StoredSteps) -> None:
        """Fits the backgrounds of the screens to a sample of the stored steps."""
        kept = evenly_sampled(np.arange(len(stored.slots)))
        obs, alive = stored.obs[stored.slots[kept]], stored.alive[kept]
        for index, network in enumerate(networks := self.q_networks):
            own = slice(index, None, len(networks))
            network.torso.fit_screens(obs[:, own][alive[:, own]])

    def adapt_scaling(self, stored: StoredSteps) -> None:
        """Refits the inputs whose unit or offset has changed since the weights were trained."""
        for standardizer, readings in self._readings(stored, stored):
            standardizer.adapt(readings)

    def _readings(self, stored: StoredSteps, all_stored: StoredSteps) -> Iterator[tuple[Standardizer, Readings]]:
        """Pairs each standardizer with the observations of the agents that it serves, where they acted."""
        kept = evenly_sampled(np.arange(len(all_stored.slots)))
        sample = all_stored._replace(slots=all_stored.slots[kept], alive=all_stored.alive[kept])
        obs = stored.obs.reshape(-1, stored.obs.shape[2])
        networks = self.q_networks

        def rows_of(steps: StoredSteps, agents: slice) -> Array:
            rows = steps.slots[:, None] * self.task.agents + np.arange(self.task.agents)
            return np.asarray(rows[:, agents][steps.alive[:, agents]])

        for index, network in enumerate(networks):
            own = slice(index, None, len(networks))
            yield from network.torso.readings(obs, rows_of(stored, own), rows_of(sample, own))
        if isinstance(self.mixer, QMixer):
            yield self.mixer.standardizer, self.mixer.readings(stored, sample)

    def with_rooms(self, rooms: Mapping[Keys, int]) -> "Network":
        """Gives a network that acts on sets with room for so many rows. It shares this one's weights and scaling."""
        return self._acting_in(self.task.with_rooms(rooms))

    def for_one_agent(self) -> "Network":
        """Gives a network that acts for a team of one, with this one's weights. It must not be told who acts."""
        return self._acting_in(self.task.with_agents([self.task.team[0].name]))

    def _acting_in(self, task: TaskSpec) -> "Network":
        network = deepcopy(self, {id(tensor): tensor for tensor in (*self.parameters(), *self.buffers())})
        network.task = task
        for member in network.q_networks:
            member.task = network.task
            member.torso.observation = network.task.observation
        return network

    def arrays(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: dict[str, Array]) -> None:
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        if torso := self.config.users_torso:  # Its code may have changed since the weights were saved.
            own, saved = ({(name, one.shape) for name, one in each.items()} for each in (self.state_dict(), tensors))
            if misfits := sorted({name for name, _ in own ^ saved}):
                problem = f"{torso.type} has other layers than the saved weights: {', '.join(misfits[:3])}"
                raise ConfigError("network.torso", problem)
        self.load_state_dict(tensors)


class QNetwork(Network):
    """One agent's network, or the one that a team shares."""

    def __init__(
        self,
        config: NetworkConfig,
        task: TaskSpec,
        torso: Torso,
        core: NoMemory | GRUCore,
        head: Head,
    ) -> None:
        super().__init__(config, task)
        self.torso = torso
        self.core = core
        self.head: Any = head
        self.noise_width = torso.noise_width + self.head.noise_width

    def forward(self, obs: Tensor, carry: Carry = None, extras: Extras = NO_EXTRAS) -> tuple[Tensor, Carry]:
        features, carry = self.core.forward(self.torso.forward(obs, extras.noise), carry, extras.unroll)
        noise = None if extras.noise is None else extras.noise[:, self.torso.noise_width :]
        return self.head.forward(features, noise, extras.candidates), carry


class PickingNetwork(QNetwork):
    """For `network.picks_from`: its head values each row of a set."""

    def forward(self, obs: Tensor, carry: Carry = None, extras: Extras = NO_EXTRAS) -> tuple[Tensor, Carry]:
        features, carry = self.core.forward(self.torso.forward(obs), carry, extras.unroll)
        return self.values_of_rows(features, self.torso.sets_in(obs)), carry

    def values_of_rows(self, features: Tensor, sets: Sequence[Set]) -> Tensor:
        index = self.task.observation.picked_index
        rows, present = sets[index]
        values: Tensor = self.head.forward(features, self.torso.set_encoders[index].standardizer.forward(rows), present)
        return values


class SeparateNetworks(Network):
    """`share: false`: each agent's rows go through a network of its own."""

    def __init__(self, members: list[QNetwork]) -> None:
        super().__init__(members[0].config, members[0].task)
        self.members = nn.ModuleList(members)
        self.noise_width = members[0].noise_width

    def forward(self, obs: Tensor, carry: Carry = None, extras: Extras = NO_EXTRAS) -> tuple[Tensor, Carry]:
        agents = self.task.agents
        noise, _, unroll = extras
        each = []
        for agent, member in enumerate(self.members):
            own_noise = noise if noise is None or len(noise) == 1 else noise[agent::agents]
            own = Extras(own_noise, unroll=unroll and unroll.of_agent(agent, agents))
            each.append(member.forward(obs[agent::agents], None if carry is None else carry[agent::agents], own))
        values, carries = zip(*each, strict=True)
        return _interleaved(values), _interleaved(carries) if self.config.carry_width else None


def _interleaved(each_agents: tuple[Tensor, ...]) -> Tensor:
    return torch.stack(each_agents, dim=1).flatten(0, 1)
