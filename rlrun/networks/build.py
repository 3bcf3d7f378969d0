"""The one place that knows which network serves a config and a task."""

from rlrun.config.schema import NetworkConfig
from rlrun.networks.mixers import Mixer, QMixer
from rlrun.networks.network import Network
from rlrun.networks.q_network import QNetwork
from rlrun.networks.scorer import Scorer
from rlrun.networks.separate import SeparateNetworks
from rlrun.seeds import derive_key
from rlrun.spaces.task import TaskSpec


def build_network(config: NetworkConfig, task: TaskSpec, seed: int = 0) -> Network:
    if task.id_bits:
        return Scorer(config, task, seed)
    network = QNetwork(config, task, seed) if config.share else SeparateNetworks(config, task, seed)
    if config.mixer == "vdn":
        network.mixer = Mixer(task, config.frame_stack)
    elif config.mixer == "qmix":
        network.mixer = QMixer(task, config.frame_stack, config.mixer_width, derive_key(seed, "mixer"))
    return network
