"""The ValueKind seam: what an action's outputs mean, and how they are learned."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from rlrun.config.schema import Config
from rlrun.records import Array


class LastLayers(NamedTuple):
    """Views of the parameters that give a head's outputs. The last axis of each holds groups of `atoms` outputs."""

    biases: list[Tensor]
    others: list[Tensor]


class ValueKind(nn.Module, ABC):
    """An action has `atoms` outputs, along a tensor's last axis. All values are in the network's unit.

    The Q-value is the dot product of the atoms with `support`, after a softmax if `takes_softmax`.
    """

    takes_softmax: ClassVar[bool] = False
    has_range: ClassVar[bool] = False
    """Whether it can learn only the values that `cover` has made room for."""
    weighs_by_gaps: ClassVar[bool] = False
    """Whether the loss of an action that is far worse than the best one counts for less."""
    support: Tensor

    @property
    def atoms(self) -> int:
        return len(self.support)

    @abstractmethod
    def expected(self, atoms: Tensor) -> Tensor:
        """Gives the Q-values, without the axis of atoms."""

    def target(self, atoms: Tensor) -> Tensor:
        """Gives equally likely samples of the return. A backup discounts each and adds the reward."""
        return atoms

    @abstractmethod
    def loss(self, taken: Tensor, target: Tensor, error: str) -> tuple[Tensor, Tensor]:
        """Gives each row's loss and the error that sets its priority.

        `taken` is `[rows, atoms]`, `target` is `[rows, samples]`, and `error` is `algorithm.loss`.
        """

    def rescale(self, layers: LastLayers, factor: float) -> None:
        """Changes the layers so that all values are multiplied by `factor`."""
        for parameter in (*layers.biases, *layers.others):
            parameter *= factor

    def cover(self, layers: LastLayers, config: Config, rewards: Array, terminal: Array) -> None:
        """Makes room for any return that such rewards can add up to. The layers keep their values."""

    def start_at(self, bias: Tensor, value: float, before: float) -> None:
        """Changes an untrained layer's bias, so that its values start at `value` in place of `before`."""
        bias += value - before
