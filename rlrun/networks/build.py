"""Chooses a network's torso, core, head and mixer. The trainer's builder and the loading of weights both call it."""

import torch
from msgspec.structs import replace

from rlrun.config.schema import NetworkConfig
from rlrun.networks.candidates import PickHead
from rlrun.networks.cores import GRUCore, NoMemory
from rlrun.networks.dense import ACTIVATIONS
from rlrun.networks.heads import ValueHead
from rlrun.networks.id_head import IdHead
from rlrun.networks.mixers import Mixer, QMixer
from rlrun.networks.network import Network, PickingNetwork, QNetwork, SeparateNetworks
from rlrun.networks.sides import SideNetworks
from rlrun.networks.torso import Torso
from rlrun.networks.users_torso import UsersTorso
from rlrun.seeds import derive_key
from rlrun.spaces.task import TaskSpec


def build_network(config: NetworkConfig, task: TaskSpec, seed: int = 0) -> Network:
    if task.sides:
        return SideNetworks(config, task, [build_network(config, side, seed) for side in task.sides])
    if task.side and task.agents == 1:  # A side of one agent has nothing to mix.
        config = replace(config, mixer="none")
    seeds = [seed] if config.share else [derive_key(seed, "agent", agent) for agent in range(task.agents)]
    members = [_q_network(config, task, torch.Generator().manual_seed(own)) for own in seeds]
    network = members[0] if config.share else SeparateNetworks(members)
    if config.mixer == "vdn":
        network.mixer = Mixer(task, network.layout)
    elif config.mixer == "qmix":
        network.mixer = QMixer(task, network.layout, config.mixer_width, derive_key(seed, "mixer"), config.standardize)
    return network


def _q_network(config: NetworkConfig, task: TaskSpec, generator: torch.Generator) -> QNetwork:
    make_torso = UsersTorso if config.users_torso else Torso
    activation = ACTIVATIONS[config.activation]
    size = config.carry_width
    if not task.values_rows:
        torso = make_torso(config, task, [activation] * len(config.hidden), generator)
        if not size:
            head = ValueHead(config, task.action, torso.outputs, generator, transposed=torso.ends_in_convolution)
            return QNetwork(config, task, torso, NoMemory(), head)
        gru = GRUCore(torso.outputs, size, size, activation, generator, config.layer_norm)
        return QNetwork(config, task, torso, gru, ValueHead(config, task.action, size, generator))
    # The head adds each candidate to the second layer before the activation, so that layer is linear. With memory,
    # the core's last layer takes its place.
    activations = [activation] if size else [activation, _unchanged]
    layers = replace(config, hidden=config.hidden[:1] * len(activations), layer_norm=False)
    torso = make_torso(layers, task, activations, generator)
    core = GRUCore(torso.outputs, size, torso.outputs, _unchanged, generator) if size else NoMemory()
    if picked := task.observation.picked:
        return PickingNetwork(config, task, torso, core, PickHead(config, picked.row_width, generator))
    return QNetwork(config, task, torso, core, IdHead(config, task, generator))


def _unchanged(values: torch.Tensor) -> torch.Tensor:
    return values
