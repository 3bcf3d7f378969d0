"""What `rlrun.load` returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from rlrun.networks.network import Network
from rlrun.policy.sampler import Sampler
from rlrun.policy.skill import checked_skill
from rlrun.records import Array

AgentId = int | str | None
Ids = Iterable[int] | None


class Policy(ABC):
    """In a team or a game, `agent` is an index or a name. Where actions are ids, `actions` lists the legal ones.

    With `network.agent_index: false`, `agent` may be any name or number, and each one has its own history.
    """

    def __init__(self, network: Network, sampler: Sampler) -> None:
        self.network = network
        self.sampler = sampler

    @property
    def skill(self) -> float:
        """From 0, for uniform random play, to 1, for full strength. It may be set at any time."""
        return self.sampler.skill

    @skill.setter
    def skill(self, skill: float) -> None:
        self.sampler.skill = checked_skill(skill)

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
    def probabilities(self, obs: Any, mask: Any = None, *, agent: AgentId = None, actions: Ids = None) -> Array:
        """Gives the probability that `act` takes each action, in the order of `q_values`. It remembers nothing.

        Those of a greedy policy at full skill are 1 and 0. With branches, each dimension's sum to 1.
        """

    @abstractmethod
    def act(
        self, obs: Any, mask: Any = None, *, agent: AgentId = None, actions: Ids = None, random: float | None = None
    ) -> Any:
        """Draws an action from `probabilities`. Without `mask`, a Dict observation's own mask counts.

        A policy that learned with a mask raises ValueError if it gets none. `random`, from 0 to 1, takes the place of
        the policy's own random number, and gives the action that an export's `sample` gives for it.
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
