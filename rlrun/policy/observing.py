"""A network that learned in an environment, behind that environment's own observations and actions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.actions.sets import action_set
from rlrun.networks.cores import Carry
from rlrun.networks.network import Network
from rlrun.policy.history import History
from rlrun.policy.policy import AgentId, Ids, Policy, one_for_each
from rlrun.policy.roster import Caller, find_caller
from rlrun.policy.sampler import Sampler
from rlrun.records import Array
from rlrun.spaces.actions import mask_in
from rlrun.spaces.nesting import Keys, nest
from rlrun.spaces.observations import ObservationSpec


class ObservingPolicy(Policy):
    def __init__(self, network: Network, sampler: Sampler) -> None:
        super().__init__(network, sampler)
        self._act_with(network)
        self._histories: dict[int | str, History] = {}
        self.reset()

    def reset(self, agent: AgentId = None) -> None:
        if agent is None:
            self._histories = {index: History(self.network.layout, index) for index in range(len(self._members))}
        else:
            self._histories.pop(self._caller(agent).key, None)

    def q_values(self, obs: Any, *, agent: AgentId = None, actions: Ids = None) -> Array:
        caller = self._caller(agent, actions)
        self._make_room([obs])
        return np.asarray(self._step(self._row_with(obs, caller)[None], caller)[0][0])

    def probabilities(self, obs: Any, mask: Any = None, *, agent: AgentId = None, actions: Ids = None) -> Array:
        caller = self._caller(agent, actions)
        self._make_room([obs])
        legal = self._legal(obs, mask, caller.member)
        values, _ = self._step(self._row_with(obs, caller)[None], caller)
        return self.sampler.probabilities(values[0], legal, self._actions[caller.member].spec.branches)

    def act(
        self, obs: Any, mask: Any = None, *, agent: AgentId = None, actions: Ids = None, random: float | None = None
    ) -> Any:
        caller = self._caller(agent, actions)
        self._make_room([obs])
        legal = self._legal(obs, mask, caller.member)
        return self._actions[caller.member].decode(self.choose(obs, legal, agent, random), legal)

    def choose(self, obs: Any, legal: Array, agent: AgentId, random: float | None = None) -> Array:
        """Is `act` without decoding: `legal` has an entry for each value, and the result one for each branch."""
        caller = self._caller(agent)
        row = self._row_with(obs, caller)
        values, carry = self._step(row[None], caller)
        choices = self._choices(values[0], legal, caller.member, random)
        self._history(caller).advance(row, int(choices[0]), carry)
        return choices

    def act_batch(self, observations: Any, masks: Any = None, *, agent: AgentId = None, actions: Any = None) -> Any:
        self._refuse_batch_if_it_remembers()
        is_tuple = self._members[0].observation.parts[0].path[:1] == (0,)
        listed = _unbatched(observations, {*self._task.rooms} if is_tuple else {(), *self._task.rooms})
        caller = self._caller(agent, actions)
        index = caller.member
        masks = one_for_each(masks, len(listed), "masks")
        if not listed:
            return np.zeros(0, np.int64)
        self._make_room(listed)
        legal = np.stack([self._legal(obs, mask, index) for obs, mask in zip(listed, masks, strict=True)])
        values, _ = self._step(np.stack([self._row_with(obs, caller) for obs in listed]), caller)
        if self.sampler.is_greedy:
            choices = self._actions[index].greedy(values, legal)
        else:
            choices = np.stack([self._choices(own, legal[row], index) for row, own in enumerate(values)])
        spec = self._members[index].action
        return spec.batch_decoder()(spec.of_each_agent(choices)[:, 0])

    def _choices(self, values: Array, legal: Array, index: int, random: float | None = None) -> Array:
        actions = self._actions[index]
        if random is None and self.sampler.is_greedy:
            return actions.greedy(values, legal)
        return self.sampler.sample(values, legal, actions.spec.branches, random)

    def _act_with(self, network: Network) -> None:
        self._task = network.task
        self._members = network.task.members
        self._networks = network.q_networks
        self._writers = [member.observation.writer() for member in self._members]
        self._actions = [action_set(network.task, index) for index in range(len(self._members))]

    def _make_room(self, observations: list[Any]) -> None:
        """Comes before these observations are read. Only sets need it."""

    def _legal(self, obs: Any, mask: Any, index: int) -> Array:
        legal = np.ones(self._task.action.count, bool)
        if mask is not None or (mask := mask_in(obs, self._task.mask_keys)) is not None:
            self._members[index].action.write_mask(mask, legal)
        elif self._task.needs_mask(index):
            problem = "this policy learned with an action mask, and without one it would choose illegal actions"
            remedy = f"to allow all actions, pass [True] * {self._members[index].action.count}"
            raise ValueError(f"{problem}; pass the environment's as `mask`, or `masks` for a batch; {remedy}")
        if not (legal := legal[: self._members[index].action.count]).any():
            raise ValueError("the mask allows no action")
        return legal

    def _step(self, rows: Array, caller: Caller) -> tuple[Array, Carry]:
        index = caller.member
        values, carry = self._networks[index % len(self._networks)].step(rows, self._history(caller).carry)
        return values[:, : self._members[index].action.count], carry

    def _caller(self, agent: AgentId, actions: Ids = None) -> Caller:
        if actions is not None:
            raise ValueError("`actions` is for a policy from logged episodes or a live game; this one takes a `mask`")
        return find_caller(self.network, agent)

    def _history(self, caller: Caller) -> History:
        if caller.key not in self._histories:
            self._histories[caller.key] = History(self.network.layout, caller.member)
        return self._histories[caller.key]

    def _row_with(self, obs: Any, caller: Caller) -> Array:
        index = caller.member
        observation = self._task.observation
        frame = np.zeros(observation.width, observation.dtype)
        if self._task.takes_turns:
            obs = _board_in_its_space(obs, self._members[index].observation)
        self._writers[index](obs, frame[: self._members[index].observation.width])
        if not np.isfinite(frame).all():
            raise ValueError("the observation is not finite")
        return self._history(caller).row_with(frame)


def _board_in_its_space(obs: Any, space: ObservationSpec) -> Any:
    """Restores the shape and the dict of a board that comes without them, as OpenSpiel's does."""
    board, *others = space.parts
    if others or isinstance(obs, Mapping | tuple):
        return obs
    is_flat = not board.sizes and np.shape(obs) == (board.width,)
    return nest([(board.path, np.reshape(obs, board.shape) if is_flat else obs)])


def _unbatched(batch: Any, leaves: set[Keys], path: Keys = ()) -> list[Any]:
    """Splits a vector environment's dict or tuple of batches into observations.

    A batch of texts is a tuple too, and so is that of a Sequence, whose path is among the `leaves`.
    """
    if isinstance(batch, Mapping):
        entries = [_unbatched(batch[key], leaves, (*path, key)) for key in batch]
        return [dict(zip(batch, values, strict=True)) for values in zip(*entries, strict=True)]
    if isinstance(batch, tuple) and path not in leaves and not isinstance(batch[0], str):
        return list(zip(*(_unbatched(inner, leaves, (*path, index)) for index, inner in enumerate(batch)), strict=True))
    return list(batch)
