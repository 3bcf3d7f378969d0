"""What `rlrun.load` returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from rlrun.networks.network import Network
from rlrun.records import Array

AgentId = int | str | None
Ids = Iterable[int] | None


class Policy(ABC):
    """In a team or a game, `agent` is an index or a name. Where actions are ids, `actions` lists the legal ones."""

    def __init__(self, network: Network) -> None:
        self.network = network

    @abstractmethod
    def reset(self, agent: AgentId = None) -> None:
        """Clears the memory, frames and last action. Call it at an episode's start, or for an agent that comes back."""

    @abstractmethod
    def q_values(self, obs: Any, *, agent: AgentId = None, actions: Ids = None) -> Array:
        """Gives each action's value, in units of the shaped reward, as if `obs` came next. It remembers nothing.

        With `network.branching` or continuous actions, there is a value for each choice or bin, with the dimensions
        joined end to end. With `network.picks_from`, there is one for each row, and -inf for an absent one. With
        `network.dueling` and ids, the values are centred over `actions`, so that their mean is the state's value.
        """

    @abstractmethod
    def act(self, obs: Any, mask: Any = None, *, agent: AgentId = None, actions: Ids = None) -> Any:
        """Gives the best legal action. Without `mask`, a Dict observation's own mask counts.

        A policy that learned with a mask raises ValueError if it gets none.
        """

    @abstractmethod
    def act_batch(self, observations: Any, masks: Any = None, *, agent: AgentId = None, actions: Any = None) -> Any:
        """Gives what `act` would for each observation, from one pass of the network.

        `observations` is a list of them, or a batch as a Gymnasium vector environment gives it. `masks` and `actions`
        have an entry for each, and all are those of one `agent`. Tuple and Dict actions come with a batch in each part.
        """

    def _refuse_batch_if_it_remembers(self) -> None:
        for key in self.network.history_keys:
            remedy = "call `act` on a policy for each copy of the environment"
            raise ValueError(f"act_batch cannot apply with {key}, since a policy remembers one episode; {remedy}")


def one_for_each(entries: Any, count: int, name: str) -> list[Any]:
    if len(listed := [None] * count if entries is None else list(entries)) != count:
        raise ValueError(f"there are {count} observations and {len(listed)} entries of `{name}`")
    return listed
