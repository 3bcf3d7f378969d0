"""Links each player's moves into transitions of its own, for `self_play.target: own_turns`."""

from typing import Any, NamedTuple

import numpy as np

from rlrun.kernels.compiled import bind, copy_into, kernel
from rlrun.records import Array, Rollout, StateDict
from rlrun.spaces.id_lists import IdLists


class Waiting(NamedTuple):
    """Each player's last move, which waits for the player's next turn, `[T + 1, lanes * players, ...]`."""

    number: Array
    """Of the player's own moves in this game, from 1. It is 0 before the first."""
    action: Array
    reward: Array
    """The sum of all that the player was paid since, on any player's turn."""
    carry: Array


@kernel
def _link_own_turns(out: Any, out_carries: Array, waiting: Waiting, moves: Any, carries: Array) -> None:
    players = moves.player_reward.shape[2]
    for t in range(len(moves.action)):
        for own in range(waiting.number.shape[1]):
            lane, seat = divmod(own, players)
            number = waiting.number[t, own]
            action = waiting.action[t, own]
            reward = waiting.reward[t, own]
            has_moved = moves.player[t, lane, 0] == seat
            if has_moved:
                number = number + 1
                action = moves.action[t, lane, 0]
                reward = 0.0
            copy_into(out_carries[t, own], carries[t, lane] if has_moved else waiting.carry[t, own])
            reward += moves.player_reward[t, lane, seat]
            is_terminal = moves.player_terminal[t, lane, seat]
            has_ended = moves.episode_end[t, lane]
            has_turn = moves.player[t + 1, lane, 0] == seat
            is_next = moves.final_player[t, lane, 0] == seat if has_ended else has_turn
            is_whole = number > 0 and (is_terminal or is_next)
            out.episode_step[t, own] = number * is_whole
            out.action[t, own, 0] = action
            out.reward[t, own, 0] = reward * is_whole
            out.terminal[t, own, 0] = is_whole and is_terminal
            out.episode_end[t, own] = is_over = number > 0 and (is_terminal or has_ended)
            if is_over:
                copy_into(out.final_obs[t, own], moves.final_obs[t, lane] if is_next else out.obs[t, own])
                copy_into(out.final_legal[t, own], moves.final_legal[t, lane] if is_next else out.legal[t, own])
            copy_into(out.obs[t + 1, own], moves.obs[t + 1, lane] if has_turn else out.obs[t, own])
            copy_into(out.legal[t + 1, own], moves.legal[t + 1, lane] if has_turn else out.legal[t, own])
            waiting.number[t + 1, own] = 0 if is_over else number
            waiting.action[t + 1, own] = action
            waiting.reward[t + 1, own] = reward
            copy_into(waiting.carry[t + 1, own], out_carries[t, own])


class OwnTurns:
    """Gives each player of each lane a lane of the ring. A transition leads from a player's move to its next turn.

    A truncation drops the last move of each player but the one who was to move next, since their outcome is unknown.
    `moves` is the actor's rollout. `rollout` holds the transitions, and with memory `carries` holds their carries.
    """

    def __init__(self, moves: Rollout, memory_size: int, lists: IdLists | None = None) -> None:
        assert moves.player_reward is not None and moves.legal is not None
        self._moves = moves
        length, lanes, self.seats = moves.player_reward.shape
        out = Rollout.empty(length, lanes * self.seats, 1, moves.obs.shape[3], moves.obs.dtype, moves.legal.shape[3])
        out = lists.attached_to(out) if lists else out
        seats = np.tile(np.arange(self.seats)[:, None], (length + 1, lanes, 1))
        self.rollout = out._replace(player=seats, final_player=seats[1:])
        self.rollout.success[:] = -1
        self._no_carries = np.zeros((*moves.obs.shape[:3], 0), np.float32)
        own_carries = np.zeros((*out.obs.shape[:3], memory_size), np.float32)
        self.carries = own_carries if memory_size else None
        number, action = np.zeros((2, *out.obs.shape[:2]), np.int64)
        self._waiting = Waiting(number, action, np.zeros(number.shape), np.zeros_like(own_carries))
        self._link = bind(_link_own_turns, self.rollout, own_carries, self._waiting, then=(moves, self._no_carries))
        self._rows = {"obs": out.obs, "legal": out.legal, **self._waiting._asdict()}

    def link(self, moves: Rollout, carries: Array | None) -> Rollout:
        """Gives the transitions that these moves complete. The state stays as it was until `advance`."""
        self._link(moves, self._no_carries if carries is None else carries)
        return self.rollout.first(len(moves.action))

    def advance(self, length: int) -> None:
        for rows in self._rows.values():
            rows[0] = rows[length]

    def begin_episodes(self, lanes: list[int]) -> None:
        for lane in lanes:
            own = slice(lane * self.seats, (lane + 1) * self.seats)
            self._waiting.number[0, own] = 0
            for name in ("obs", "legal"):
                self._rows[name][0, own] = getattr(self._moves, name)[0, lane]

    def state_dict(self) -> StateDict:
        return {name: rows[0] for name, rows in self._rows.items() if rows.size}

    def load_state_dict(self, state: StateDict) -> None:
        for name, row in state.items():
            self._rows[name][0] = row
