"""The forms that a task's actions can have: fixed, branched or listed.

`learners/fused/actions/` has the compiled twins of the methods on tensors. Change both together.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.networks.candidates import Candidates
from rlrun.networks.cores import Carry
from rlrun.networks.network import Extras, Network
from rlrun.records import Array
from rlrun.spaces.actions import ActionSpec
from rlrun.spaces.task import TaskSpec

_ILLEGAL_LOGIT = -1e30  # finite, so that a chance of 0 cancels it


class ActionSet(ABC):
    """Everything that depends on the form of the actions. `legal` says which of them each state allows.

    On tensors, `values` are a network's outputs, with a last axis of atoms, and `q` are their expected values.
    """

    values_all_at_once = True
    """Whether one action's value costs as much as those of all."""

    def __init__(self, spec: ActionSpec) -> None:
        self.spec = spec

    @property
    def branch_ends(self) -> Array:
        """For exploring: each branch chooses between two neighbours here. It is empty if each state has a list."""
        return np.cumsum((0, *self.spec.branch_sizes))

    def greedy(self, q: Array, legal: Array | None) -> Array:
        """Gives the best legal choice of each branch, along the last axis."""
        each = [best_legal(q[..., own], None if legal is None else legal[..., own]) for own in self.spec.branches]
        return np.stack(each, axis=-1)

    def decode(self, choices: Array, legal: Array) -> Any:
        """Turns one state's choices into the action that the environment takes."""
        return self.spec.decode(self.spec.of_each_agent(choices)[0])

    def candidates(self, legal: Any) -> Candidates | None:
        """Gives the ids that the network is to value, if it does not value all actions."""
        return None

    def log_chance(self, log_chances: Tensor, action: Tensor) -> Tensor:
        """Gives each row's log-probability of `action`, `[rows]`, from the result of `log_policy`."""
        return self.gather(log_chances.unsqueeze(-1), action).squeeze(1) * len(self.spec.branch_sizes)

    @abstractmethod
    def best(self, q: Tensor, legal: Any) -> Tensor:
        """Gives each row's first legal action of highest value."""

    @abstractmethod
    def gather(self, values: Tensor, action: Tensor) -> Tensor:
        """Gives each row's value of `action`, `[rows, atoms]`."""

    @abstractmethod
    def log_policy(self, q: Tensor, legal: Any, tau: float) -> Tensor:
        """Gives the log-softmax over the legal actions at temperature `tau`, shaped like `q`."""

    @abstractmethod
    def soft_value(self, values: Tensor, log_chances: Tensor, legal: Any, tau: float) -> Tensor:
        """Gives the policy's mean value plus `tau` times its entropy, `[rows, atoms]` (Vieillard et al., 2020)."""


class Fixed(ActionSet):
    """The same actions in every state. `q` is `[rows, actions]`, and `legal` is a mask like it, or None for all.

    A row with no legal action gets action 0.
    """

    def best(self, q: Tensor, legal: Tensor | None) -> Tensor:
        return _masked(q, legal, -torch.inf).argmax(dim=1)

    def gather(self, values: Tensor, action: Tensor) -> Tensor:
        return values.gather(1, action.view(-1, 1, 1).expand(-1, 1, values.shape[2])).squeeze(1)

    def log_policy(self, q: Tensor, legal: Tensor | None, tau: float) -> Tensor:
        return _masked(q / tau, legal, _ILLEGAL_LOGIT).log_softmax(dim=1)

    def soft_value(self, values: Tensor, log_chances: Tensor, legal: Tensor | None, tau: float) -> Tensor:
        return _soft_terms(values, log_chances, tau).sum(dim=1)


class Branched(ActionSet):
    """A fixed set of choices for each dimension of the action (Tavakoli et al., 2018).

    The branches' choices lie end to end in `q` and `legal`, and `action` is flat, with a choice for each row and
    branch. An action's value is the mean of its choices' values, so each branch chooses alone. For the same reason,
    the softmax over all combinations is the product of the branches' own, each at `tau` times their number.
    """

    def __init__(self, spec: ActionSpec) -> None:
        super().__init__(spec)
        self._branch = Fixed(spec)
        self._count = len(spec.sizes)

    def best(self, q: Tensor, legal: Tensor | None) -> Tensor:
        return torch.stack([self._branch.best(*own) for own in self._split(q, legal)], dim=1).flatten()

    def gather(self, values: Tensor, action: Tensor) -> Tensor:
        pairs = zip(values.split_with_sizes(self.spec.sizes, 1), action.view(-1, self._count).unbind(1), strict=True)
        return torch.stack([self._branch.gather(*own) for own in pairs]).mean(dim=0)

    def log_policy(self, q: Tensor, legal: Tensor | None, tau: float) -> Tensor:
        return torch.cat([self._branch.log_policy(*own, tau * self._count) for own in self._split(q, legal)], dim=1)

    def soft_value(self, values: Tensor, log_chances: Tensor, legal: Tensor | None, tau: float) -> Tensor:
        return _soft_terms(values, log_chances, tau * self._count).sum(dim=1) / self._count

    def _split(self, q: Tensor, legal: Tensor | None) -> Iterator[tuple[Tensor, Tensor | None]]:
        return ((q[:, own], None if legal is None else legal[:, own]) for own in self.spec.branches)


class Listed(ActionSet):
    """Each state has its own list of ids, of any length.

    On tensors, `legal` is the `Candidates`, `q` has an entry for each, and an action is an index into `q`. On arrays,
    `legal` is one state's ids, and a choice is a position among them.
    """

    values_all_at_once = False

    @property
    def branch_ends(self) -> Array:
        return np.zeros(0, np.int64)

    def greedy(self, q: Array, legal: Array | None) -> Array:
        return np.asarray(q.argmax(axis=-1, keepdims=True))

    def decode(self, choices: Array, legal: Array) -> int:
        return int(legal[choices[0]])

    def candidates(self, legal: Candidates) -> Candidates:
        return legal

    def best(self, q: Tensor, legal: Candidates) -> Tensor:
        """The result lies in its row's list even where values are NaN."""
        positions = torch.arange(len(q), device=q.device).masked_fill(q < legal.highest(q)[legal.row], len(q))
        return positions.new_full((legal.rows,), len(q)).scatter_reduce_(0, legal.row, positions, "amin")

    def gather(self, values: Tensor, action: Tensor) -> Tensor:
        return values[action]

    def log_policy(self, q: Tensor, legal: Candidates, tau: float) -> Tensor:
        logits = (q - legal.highest(q)[legal.row]) / tau  # Small logits round less.
        return logits - legal.log_sum_exp(logits)[legal.row]

    def soft_value(self, values: Tensor, log_chances: Tensor, legal: Candidates, tau: float) -> Tensor:
        return legal.sums(_soft_terms(values, log_chances, tau))


def action_set(task: TaskSpec, member: int | None = None) -> ActionSet:
    """Gives the set that the task's network values, or the one of a single member of its team."""
    spec = task.action if member is None else task.members[member].action
    if task.id_bits:
        return Listed(spec)
    return Branched(spec) if len(spec.branch_sizes) > 1 else Fixed(spec)


def best_legal(q_values: Array, legal: Array | None) -> Array:
    """Gives the first legal action of highest value along the last axis, even where values are not finite."""
    if legal is not None:
        q_values = np.where(legal, np.nan_to_num(q_values), -np.inf)
    return np.asarray(q_values.argmax(axis=-1))


def candidate_values(network: Network, states: Tensor, ids: Tensor, carry: Carry = None) -> tuple[Tensor, Carry]:
    """Gives the Q-values of `candidate_atoms`, in units of the shaped reward, and the next carry."""
    atoms, carry = candidate_atoms(network, states, ids, carry)
    return network.kind.expected(atoms) * network.value_unit, carry


def candidate_atoms(network: Network, states: Tensor, ids: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
    """Values `ids`, `[rows, candidates]`, in `states`, which is `[rows, width]` or `[rows, stack, width]`."""
    if network.task.pads_states:
        missing = network.task.observation.width - states.shape[-1]
        states = torch.cat((states, states.new_zeros((*states.shape[:-1], missing))), dim=-1)
    row = torch.arange(ids.shape[0], device=ids.device).unsqueeze(1).expand_as(ids)
    candidates = Candidates(ids.flatten(), row.flatten(), ids.shape[0])
    atoms, carry = network.forward(states.flatten(1), carry, Extras(candidates=candidates))
    return atoms.view(*ids.shape, network.kind.atoms), carry


def _masked(q: Tensor, legal: Tensor | None, fill: float) -> Tensor:
    return q if legal is None else q.masked_fill(~legal, fill)


def _soft_terms(values: Tensor, log_chances: Tensor, tau: float) -> Tensor:
    log_chances = log_chances.unsqueeze(-1)
    return log_chances.exp() * (values - tau * log_chances)
