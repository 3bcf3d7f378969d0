"""What the fused loss asks of a network's values, whatever form the actions have."""

from abc import ABC, abstractmethod

from rlrun.kernels.compiled import step_kernel
from rlrun.kernels.program import Program, variable
from rlrun.learners.fused.passes import Activations
from rlrun.networks.network import Network
from rlrun.records import Array


class ActionValues(ABC):
    """One network's values of the legal actions in some states. An entry is one agent's state.

    Each method adds the steps that fill its result, as its twin in `actions/sets.py` computes it. An `action` has a
    choice for each entry and branch. For a list of ids, that is a position in the entry's list.
    """

    values_all_at_once = True
    """Whether one action's value costs as much as those of all."""

    @abstractmethod
    def best(self) -> Array:
        """Gives each entry's first legal action of highest value, `[entries, branches]`."""

    @abstractmethod
    def drawn(self, dice: Array, tau: Array) -> Array:
        """Like `best`, but draws from the softmax at the variable `tau`. `dice` has a stream for each choice."""

    @abstractmethod
    def gather(self, action: Array) -> Array:
        """Gives the samples of the return after `action`, `[entries, samples]`."""

    @abstractmethod
    def log_chance(self, action: Array, tau: float) -> Array:
        """Gives the log-probability of `action` under the softmax at temperature `tau`, `[entries]`."""

    @abstractmethod
    def soft_value(self, tau: float) -> Array:
        """Gives that policy's mean return plus `tau` times its entropy, `[entries, samples]`."""

    @abstractmethod
    def taken(self, action: Array) -> Activations:
        """Gives the atoms of the action to learn about, `[entries, atoms]`. The loss writes their `delta`."""

    @abstractmethod
    def backward(self) -> None:
        """Goes from the `delta` of `taken` to the gradient of the whole network."""

    def chosen(self, program: Program, network: Network, dice: Array | None) -> Array:
        """Gives the answer to an `ActionRequest` with these `dice`."""
        if dice is None:
            return self.best()
        tau = variable(0.0)
        program.add(_divide, tau[None], network.temperature.numpy(), network.value_unit.numpy())
        return self.drawn(dice, tau)


@step_kernel
def _divide(result: Array, dividend: Array, divisor: Array) -> None:
    result[0] = dividend[0] / divisor[0]
