"""What every run is made of, whether it learns from an environment or from logged episodes."""

from abc import ABC, abstractmethod

import msgspec
import torch

from rlrun.config.schema import Config
from rlrun.errors import ConfigError, UserError
from rlrun.learners.learner import Learner
from rlrun.networks.network import Network
from rlrun.policy.weights import load_network
from rlrun.records import Listener, StateDict
from rlrun.store.run_folder import find_weights
from rlrun.training.tally import Tally


class Parts(ABC):
    """Built from a config in one place. Call `begin` or `restore` next."""

    config: Config
    device: torch.device
    learner: Learner
    episodes: Tally
    is_exact: bool

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def state(self) -> StateDict: ...

    @abstractmethod
    def restore(self, state: StateDict, listener: Listener) -> None: ...

    def validate(self) -> dict[str, float]:
        """What can be said of the weights without playing."""
        return {}

    def _start_from(self, donor: Network) -> None:
        for name, theirs in msgspec.structs.asdict(donor.config).items():
            if name != "initial_q" and theirs != getattr(self.config.network, name):
                setting = f"network.{name}={msgspec.json.encode(theirs).decode()}"
                raise ConfigError("train.init_from", f"those weights need {setting}")
        for network in (self.learner.network, self.learner.target_network):
            network.load_arrays(donor.arrays())


def load_donor(source: str) -> Network:
    try:
        return load_network(find_weights(source, last=False))
    except UserError as error:
        raise ConfigError("train.init_from", str(error)) from None
