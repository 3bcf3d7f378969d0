"""A weights file holds all that it takes to act: the weights, and the network's and the task's description."""

from itertools import repeat
from pathlib import Path

import msgspec

from rlrun.config.objects import is_given_again
from rlrun.config.schema import NetworkConfig
from rlrun.errors import ConfigError, UserError
from rlrun.networks.build import build_network
from rlrun.networks.network import Network
from rlrun.networks.sides import side_networks
from rlrun.policy.indices import IndexPolicy
from rlrun.policy.observing import ObservingPolicy
from rlrun.policy.policy import Policy
from rlrun.policy.sampler import Sampler
from rlrun.policy.scoring import ScoringPolicy
from rlrun.policy.sets import SetPolicy
from rlrun.policy.sides import SidesPolicy
from rlrun.records import StateDict
from rlrun.seeds import derive_key
from rlrun.spaces.task import TaskSpec
from rlrun.store import archive

Trust = bool | NetworkConfig
"""Which torso a weights file may have imported: any, none, or only the one that a config names too."""


def snapshot(network: Network) -> StateDict:
    described = msgspec.to_builtins({"network": network.config, "task": network.task})
    return {**described, "weights": network.arrays()}


def description_of(snapshot: StateDict) -> tuple[NetworkConfig, TaskSpec]:
    task = msgspec.convert(snapshot["task"], TaskSpec)
    return msgspec.convert(snapshot["network"], NetworkConfig), task


def network_from(snapshot: StateDict, trust: Trust = False) -> Network:
    config, task = description_of(snapshot)
    if isinstance(trust, NetworkConfig):
        if not is_given_again(config.torso, trust.torso):
            written = msgspec.json.encode(config.torso).decode()
            raise ConfigError("network.torso", f"the weights were trained with another torso, {written}")
        config = msgspec.structs.replace(config, torso=trust.torso)
    if config.users_torso and not trust:
        raise UserError(
            f"these weights need the torso {config.users_torso.type}, and importing it runs its code; "
            "if you trust the file, pass trust_code=True, or --trust-code to a command"
        )
    network = build_network(config, task)
    network.load_arrays(snapshot["weights"])
    return network


def save_weights(path: Path, snapshot: StateDict) -> None:
    archive.save(path, "weights", snapshot)


def load_weights(path: Path) -> StateDict:
    return archive.load(path, "weights")


def load_network(path: Path, trust: Trust = False) -> Network:
    return network_from(load_weights(path), trust)


def policy_of(network: Network, skill: float = 1.0, seed: int | None = 0) -> Policy:
    if network.task.sides:
        seeds = (seed if seed is None else derive_key(seed, f"side {side.side}") for side in network.task.sides)
        return SidesPolicy(network, list(map(policy_of, side_networks(network), repeat(skill), seeds)))
    sampler = Sampler(network, skill, seed)
    if network.task.played_in:
        return IndexPolicy(network, sampler, network.task.played_in)
    if network.task.observation.sets:
        return SetPolicy(network, sampler)
    return ScoringPolicy(network, sampler) if network.task.id_bits else ObservingPolicy(network, sampler)
