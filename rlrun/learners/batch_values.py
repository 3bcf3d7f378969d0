"""One network's values at a batch's states, as the losses ask for them, whatever the actions and the kind of value."""

from dataclasses import dataclass

from torch import Tensor

from rlrun.actions.sets import action_set
from rlrun.learners.loaders import Legal
from rlrun.networks.cores import Carry, Unroll
from rlrun.networks.network import Extras, Network


@dataclass
class BatchValues:
    """The network runs when its values are first needed. All results have a row for each of `obs`."""

    network: Network
    obs: Tensor
    legal: Legal
    noise: Tensor | None
    carry: Carry = None
    unroll: Unroll | None = None

    def __post_init__(self) -> None:
        self.actions = action_set(self.network.task)
        self._atoms: Tensor | None = None

    def atoms(self) -> Tensor:
        """Values all legal actions."""
        if self._atoms is None:
            extras = Extras(self.noise, self.actions.candidates(self.legal), self.unroll)
            self._atoms, _ = self.network.forward(self.obs, self.carry, extras)
        return self._atoms

    def q(self) -> Tensor:
        return self.network.kind.expected(self.atoms())

    def best(self) -> Tensor:
        return self.actions.best(self.q().detach(), self.legal)

    def gather(self, action: Tensor) -> Tensor:
        """Gives the atoms of `action`. Of a list, it values that id alone, unless dueling needs the others."""
        candidates = self.actions.candidates(self.legal)
        if candidates and self._atoms is None and self.unroll is None and not self.network.config.dueling:
            return self.network.forward(self.obs, None, Extras(self.noise, candidates.only(action)))[0]
        return self.actions.gather(self.atoms(), action)

    def log_chance(self, action: Tensor, tau: float) -> Tensor:
        """Gives the log-probability of `action` under the softmax at temperature `tau`."""
        return self.actions.log_chance(self.actions.log_policy(self.q(), self.legal, tau), action)

    def soft_value(self, tau: float) -> Tensor:
        """Gives samples of that policy's return, plus `tau` times its entropy."""
        log_chances = self.actions.log_policy(self.q(), self.legal, tau)
        return self.actions.soft_value(self.network.kind.target(self.atoms()), log_chances, self.legal, tau)
