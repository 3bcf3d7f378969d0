"""The ring, and the compiled writes to it."""

from typing import Any, NamedTuple

from rlrun.compiled import inlined, is_alive, kernel, weight_at
from rlrun.records import Array, Rollout
from rlrun.replay.sum_tree import HIGHEST, set_leaf


class Ring(NamedTuple):
    """Slots as `[positions * lanes, agents, ...]`: a lane's next slot lies `lanes` further on, and wraps around.

    A slot holds an observation and the step taken from it. An episode's final observation, and the one at each
    lane's cursor, start no transition. The `reach - 1` slots ahead of a cursor are never drawn, since the steps
    before them are gone.
    """

    obs: Array
    legal: Array | None
    alive: Array | None
    state: Array | None
    action: Array
    reward: Array  # [slots, units], as in a batch
    terminal: Array  # [slots, units]
    starts: Array  # [slots]
    written: Array  # [lanes]: how far each cursor has ever moved
    priorities: Array | None  # a sum tree, with 0 for each slot that must not be drawn
    reach: int  # how many slots one row of network inputs is made from


@inlined
def copy_entry(target: Any, to: Any, source: Any, at: Any) -> None:
    """One `[agents, width]` entry, of arrays that a task may lack."""
    if target is None:
        return
    for agent in range(target.shape[-2]):
        target_row, source_row = target[to][agent], source[at][agent]
        for column in range(len(target_row)):
            target_row[column] = source_row[column]


@inlined
def copy_flags(target: Any, to: Any, source: Any, at: Any) -> None:
    """One `[agents]` entry."""
    if target is None:
        return
    for agent in range(target.shape[-1]):
        target[to][agent] = source[at][agent]


@inlined
def cursor(ring: Ring, lane: int) -> int:
    return int((ring.written[lane] * len(ring.written) + lane) % len(ring.starts))


@inlined
def following(ring: Ring, slot: int) -> int:
    slot += len(ring.written)
    return slot - len(ring.starts) if slot >= len(ring.starts) else slot


@inlined
def preceding(ring: Ring, slot: int) -> int:
    slot -= len(ring.written)
    return slot + len(ring.starts) if slot < 0 else slot


@inlined
def _admit(priorities: Array | None, slot: int) -> None:
    if priorities is not None:
        set_leaf(priorities, slot, priorities[HIGHEST])


@inlined
def _withdraw(ring: Ring, priorities: Array | None, slot: int) -> None:
    if priorities is not None:
        for _ in range(ring.reach):
            set_leaf(priorities, slot, 0.0)
            slot = following(ring, slot)


@inlined
def _show(ring: Ring, lane: int, obs: Array, legal: Any, alive: Any, state: Any, row: int) -> None:
    slot = cursor(ring, lane)
    ring.starts[slot] = False
    _withdraw(ring, ring.priorities, slot)
    copy_entry(ring.obs, slot, obs, (row, lane))
    copy_entry(ring.legal, slot, legal, (row, lane))
    copy_flags(ring.alive, slot, alive, (row, lane))
    copy_entry(ring.state, slot, state, (row, lane))


@inlined
def _store_step(ring: Ring, slot: int, steps: Rollout, shaped_reward: Array, tick: int, lane: int) -> None:
    """Under a mixer the reward is the team's, and the team terminates when its episode ends with nobody left."""
    agents = ring.action.shape[1]
    team_reward, is_over = 0.0, steps.episode_end[tick, lane]
    for agent in range(agents):
        at = (tick, lane, agent)
        ring.action[slot, agent] = steps.action[at]
        if ring.reward.shape[1] == agents:
            ring.reward[slot, agent], ring.terminal[slot, agent] = shaped_reward[at], steps.terminal[at]
        else:
            team_reward += weight_at(steps.reward_weight, at) * shaped_reward[at]
            is_over &= not is_alive(steps.final_alive, at)
    if ring.reward.shape[1] != agents:
        ring.reward[slot, 0], ring.terminal[slot, 0] = team_reward, is_over


@kernel
def begin_episode(ring: Ring, steps: Rollout, lane: int) -> None:
    """Show row 0 at the lane's cursor. An episode that was open there stays, as a truncated one."""
    if ring.written[lane]:
        ring.written[lane] += 1
    _show(ring, lane, steps.obs, steps.legal, steps.alive, steps.global_state, 0)


@kernel
def add(ring: Ring, steps: Rollout, shaped_reward: Array, ticks: int) -> None:
    for tick in range(ticks):
        for lane in range(len(ring.written)):
            if steps.episode_step[tick, lane]:
                slot = cursor(ring, lane)
                ring.starts[slot] = True
                _admit(ring.priorities, slot)
                _store_step(ring, slot, steps, shaped_reward, tick, lane)
                ring.written[lane] += 1
                if steps.episode_end[tick, lane]:
                    _show(
                        ring,
                        lane,
                        steps.final_obs,
                        steps.final_legal,
                        steps.final_alive,
                        steps.final_global_state,
                        tick,
                    )
                    ring.written[lane] += 1
            _show(ring, lane, steps.obs, steps.legal, steps.alive, steps.global_state, tick + 1)
