"""The actor for turn-based games: one network moves for every seat, and each seat has a history of its own."""

from typing import Any, NamedTuple

import numpy as np

from rlrun.acting.actor import Actor, Exploration, MakeSelector, for_lists_of
from rlrun.acting.history import compiled_push_row
from rlrun.envs.vector_env import VectorEnv
from rlrun.kernels.compiled import bind, copy_into, kernel, random_bits, random_unit
from rlrun.networks.network import Network
from rlrun.records import NOBODY, ActionRequest, Array, Counters, SelectActions, StateDict
from rlrun.seeds import derive_key
from rlrun.spaces.inputs import NO_ACTION, InputLayout, blank_for


class Seats(NamedTuple):
    """What each player keeps from its last move, `[T + 1, lanes, players, ...]`."""

    inputs: Array
    action: Array
    """It is `NO_ACTION` before the player's first move."""
    carry: Array
    learning: Array
    """`[T + 1, lanes]`: in a game against earlier weights, the seat that the current weights play, else `NOBODY`."""


@kernel
def _pass_turn(
    seats: Seats,
    inputs: Array,
    carries: Array,
    rollout: Any,
    layout: InputLayout,
    blank: int,
    key: int,
    past_share: float,
    t: int,
    time_step: int,
) -> None:
    """Stores the mover's input row, action and carry, and restores those of the next player."""
    _, lanes, players = seats.action.shape
    stream = random_bits(key, time_step)
    copy_into(seats.inputs[t + 1], seats.inputs[t])
    copy_into(seats.action[t + 1], seats.action[t])
    copy_into(seats.carry[t + 1], seats.carry[t])
    for lane in range(lanes):
        mover, player = rollout.player[t, lane, 0], rollout.player[t + 1, lane, 0]
        copy_into(seats.inputs[t + 1, lane, mover], inputs[t, lane, 0])
        copy_into(seats.carry[t + 1, lane, mover], carries[t + 1, lane, 0])
        seats.action[t + 1, lane, mover] = rollout.action[t, lane, 0]
        seats.learning[t + 1, lane] = seats.learning[t, lane]
        if rollout.episode_end[t, lane]:
            for seat in range(players):
                seats.action[t + 1, lane, seat] = NO_ACTION
            is_past = random_unit(stream, 2 * lane) < past_share
            seats.learning[t + 1, lane] = int(random_unit(stream, 2 * lane + 1) * players) if is_past else NOBODY
        last_action = seats.action[t + 1, lane, player]
        is_new = last_action == NO_ACTION
        previous = seats.inputs[t + 1, lane, player]
        obs = rollout.obs[t + 1, lane, 0]
        compiled_push_row(inputs[t + 1, lane, 0], previous, obs, layout, blank, is_new, player, last_action)
        for unit in range(carries.shape[3]):
            carries[t + 1, lane, 0, unit] = 0 if is_new else seats.carry[t + 1, lane, player, unit]


class SelfPlayActor(Actor):
    """In `past_share` of the games, the selector from `make_past_selector` moves for all seats but one."""

    def __init__(
        self,
        envs: VectorEnv,
        network: Network,
        make_selector: MakeSelector,
        exploration: Exploration,
        counters: Counters,
        past_share: float,
        make_past_selector: MakeSelector,
    ) -> None:
        self._past_share = past_share
        self._player = np.asarray(envs.rollout.player)
        super().__init__(envs, network, make_selector, exploration, counters)
        self._carried += [self._player, *self._seats]
        if past_share:
            select_past = for_lists_of(envs, make_past_selector)(self._requests[0])
            self.select_actions = self._with_past(self.select_actions, select_past)

    def begin_episodes(self, lanes: list[int]) -> None:
        self._seats.action[0, lanes] = NO_ACTION
        self._seats.learning[0, lanes] = NOBODY
        super().begin_episodes(lanes)

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"seats": {name: rows[0] for name, rows in self._saved().items()}}

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        for name, rows in self._saved().items():
            rows[0] = state["seats"][name]

    def _saved(self) -> dict[str, Array]:
        return {name: rows for name, rows in self._seats._asdict().items() if rows.size}

    def _shown_index(self, lane: int, agent: int) -> int:
        return int(self._player[0, lane, 0])

    def _history_calls(self, network: Network) -> list[Any]:
        rollout = self.envs.rollout
        size = network.config.carry_width
        shape = (*rollout.obs.shape[:2], len(network.task.members))
        inputs = np.zeros((*shape, self.inputs.shape[3]), self.inputs.dtype)
        carry = np.zeros((*shape, size), np.float32)
        self._seats = Seats(inputs, np.full(shape, NO_ACTION), carry, np.full(shape[:2], NOBODY))
        carries = np.zeros((*rollout.obs.shape[:3], 0), np.float32) if self.carries is None else self.carries
        settings = (blank_for(rollout.obs.dtype), derive_key(self.exploration.key, "past"), float(self._past_share))
        follow = bind(
            _pass_turn, self._seats, self.inputs, carries, rollout, network.layout, *settings, then=(int, int)
        )
        return [lambda t: follow(t, self.counters.time_steps + t)]

    def _with_past(self, select_present: SelectActions, select_past: SelectActions) -> SelectActions:
        def select_actions(request: ActionRequest) -> None:
            select_present(request)
            learning = self._seats.learning[self.pending, :, None]
            is_past = (learning != NOBODY) & (learning != self._player[self.pending])
            if np.count_nonzero(is_past):
                carry = None if request.next_carry is None else request.next_carry.copy()
                select_past(request._replace(is_greedy=request.is_greedy & is_past, next_carry=carry))
                if request.next_carry is not None and carry is not None:
                    np.copyto(request.next_carry, carry, where=is_past[..., None])

        return select_actions
