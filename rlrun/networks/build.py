"""Chooses a network's torso, core, head and mixer. The trainer's builder and the loading of weights both call it."""

import torch
from msgspec.structs import replace

from rlrun.config.schema import NetworkConfig
from rlrun.networks.dense import ACTIVATIONS
from rlrun.networks.heads import CandidateHead, ValueHead
from rlrun.networks.mixers import Mixer, QMixer
from rlrun.networks.network import Network, NoMemory, QNetwork, SeparateNetworks
from rlrun.networks.torso import Torso
from rlrun.networks.users_torso import UsersTorso
from rlrun.seeds import derive_key
from rlrun.spaces.task import TaskSpec


def build_network(config: NetworkConfig, task: TaskSpec, seed: int = 0) -> Network:
    seeds = [seed] if config.share else [derive_key(seed, "agent", agent) for agent in range(task.agents)]
    members = [_q_network(config, task, torch.Generator().manual_seed(own)) for own in seeds]
    network = members[0] if config.share else SeparateNetworks(members)
    if config.mixer == "vdn":
        network.mixer = Mixer(task, network.layout)
    elif config.mixer == "qmix":
        is_running = config.standardize == "auto"
        network.mixer = QMixer(task, network.layout, config.mixer_width, derive_key(seed, "mixer"), is_running)
    return network


def _q_network(config: NetworkConfig, task: TaskSpec, generator: torch.Generator) -> QNetwork:
    kind, activation = UsersTorso if config.users_torso else Torso, ACTIVATIONS[config.activation]
    if not task.id_bits:
        torso = kind(config, task, [activation] * len(config.hidden), generator)
        return QNetwork(config, task, torso, NoMemory(), ValueHead(config, task.action.count, torso, generator))
    # The torso's second layer stays linear, because the head adds each id's bits to it before the activation.
    two_layers = replace(config, hidden=config.hidden[:1] * 2, layer_norm=False)
    torso = kind(two_layers, task, [activation, lambda values: values], generator)
    return QNetwork(config, task, torso, NoMemory(), CandidateHead(config, task.id_bits, generator))
