"""A weights file holds all that it takes to act: the weights, and the network's and the task's description."""

from pathlib import Path

import msgspec

from rlrun.config.schema import NetworkConfig
from rlrun.networks.build import build_network
from rlrun.networks.network import Network
from rlrun.policy.observing import ObservingPolicy
from rlrun.policy.policy import Policy
from rlrun.policy.scoring import ScoringPolicy
from rlrun.records import StateDict
from rlrun.spaces.task import TaskSpec
from rlrun.store import archive


def snapshot(network: Network) -> StateDict:
    described = msgspec.to_builtins({"network": network.config, "task": network.task})
    return {**described, "weights": network.arrays()}


def description_of(snapshot: StateDict) -> tuple[NetworkConfig, TaskSpec]:
    task = msgspec.convert(snapshot["task"], TaskSpec)
    before_the_key = {"activation": "silu"} if task.id_bits else {}
    return msgspec.convert(before_the_key | snapshot["network"], NetworkConfig), task


def network_from(snapshot: StateDict) -> Network:
    network = build_network(*description_of(snapshot))
    network.load_arrays(snapshot["weights"])
    return network


def save_weights(path: Path, snapshot: StateDict) -> None:
    archive.save(path, "weights", snapshot)


def load_weights(path: Path) -> StateDict:
    return archive.load(path, "weights")


def load_network(path: Path) -> Network:
    return network_from(load_weights(path))


def policy_of(network: Network) -> Policy:
    return ScoringPolicy(network) if network.task.id_bits else ObservingPolicy(network)
