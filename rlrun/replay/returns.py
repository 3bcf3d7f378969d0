"""The stored steps as returns read them, and n-step returns."""

from typing import Any, NamedTuple

import numpy as np

from rlrun.kernels.compiled import inlined, kernel
from rlrun.records import Array
from rlrun.replay.ring import Ring, moved
from rlrun.replay.visits import NO_VISITS, Visits, bonus_at

NO_ROWS = np.zeros((0, 1), bool)


class Steps(NamedTuple):
    """Fields of a `Ring`. One that the task lacks has no rows, so that one compiled kernel serves every task."""

    starts: Array
    action: Array
    reward: Array
    terminal: Array
    alive: Array
    """Has rows only for independent learners, whose rewards count only where they acted."""
    truncated: Array
    player: Array
    lanes: int
    visits: Visits

    @classmethod
    def of(cls, ring: Ring, visits: Visits = NO_VISITS) -> "Steps":
        alive = ring.alive if ring.alive is not None and ring.reward.shape == ring.alive.shape else NO_ROWS
        truncated = NO_ROWS if ring.truncated is None else ring.truncated
        player = np.zeros(0, np.int64) if ring.player is None else ring.player.ravel()
        lanes = len(ring.written)
        return cls(ring.starts, ring.action, ring.reward, ring.terminal, alive, truncated, player, lanes, visits)


@inlined
def step_discount(steps: Steps, slot: int, next_slot: int, group: int, gamma: float) -> float:
    """Is 0 after termination. Under negamax, it is negative where the turn passes to the other player."""
    if steps.terminal[slot, group]:
        return 0.0
    return -gamma if len(steps.player) and steps.player[slot] != steps.player[next_slot] else gamma


@inlined
def truncates_a_member(steps: Steps, slot: int) -> Any:
    """Under a mixer, whether this step truncated an agent. The team's return then bootstraps there."""
    found = False
    for agent in range(steps.truncated.shape[1] if len(steps.truncated) else 0):
        found |= steps.truncated[slot, agent]
    return found


@inlined
def _truncates_a_learner(steps: Steps, slot: int, next_slot: int) -> Any:
    found = False
    for agent in range(steps.alive.shape[1] if len(steps.alive) else 0):
        found |= steps.alive[slot, agent] & ~steps.terminal[slot, agent] & ~steps.alive[next_slot, agent]
    return found


@kernel
def fill_n_step_returns(
    slots: Array,
    frame_indices: Array,
    next_frame_indices: Array,
    action: Array,
    reward: Array,
    discount: Array,
    steps: Steps,
    gamma: float,
    n_step: int,
    reward_factor: float,
) -> None:
    """Fills these fields of a batch. A return sums `n_step` rewards, or fewer where the episode or the lane ends.

    It also stops where an agent left without terminating, since that one bootstraps from there.
    """
    newest = frame_indices.shape[1] - 1
    lanes, size = steps.lanes, len(steps.starts)
    for row in range(len(slots)):
        first = before = slots[row]
        last = moved(first, lanes, size)
        length = 1
        while length < n_step and steps.starts[last]:
            if truncates_a_member(steps, before) or _truncates_a_learner(steps, before, last):
                break
            before = last
            last = moved(last, lanes, size)
            length += 1
        frame_indices[row, newest] = first
        next_frame_indices[row, newest] = last
        for column in range(action.shape[1]):
            action[row, column] = steps.action[first, column]
        for group in range(reward.shape[1]):
            slot = first
            total = bonus = 0.0
            product = 1.0
            for _ in range(length):
                total += product * steps.reward[slot, group]
                next_slot = moved(slot, lanes, size)
                bonus += product * bonus_at(steps.visits, next_slot)
                product *= step_discount(steps, slot, next_slot, group, gamma)
                slot = next_slot
            reward[row, group] = total * reward_factor + bonus
            discount[row, group] = product
