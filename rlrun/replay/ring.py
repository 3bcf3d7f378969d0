"""The ring, and the compiled writes to it."""

from typing import Any, NamedTuple

from rlrun.compiled import inlined, kernel
from rlrun.records import Array, Steps
from rlrun.replay.sum_tree import HIGHEST, set_leaf


class Ring(NamedTuple):
    """Slots as `[positions * lanes, agents, ...]`: a lane's next slot lies `lanes` further on, and wraps around.

    A slot holds an observation and the step taken from it. An episode's final observation, and the one at each
    lane's cursor, start no transition. The `stack - 1` slots ahead of a cursor are never drawn, since the frames
    before them are gone.
    """

    obs: Array
    legal: Array | None
    action: Array
    reward: Array
    terminal: Array
    starts: Array  # [slots]
    written: Array  # [lanes]: how far each cursor has ever moved
    priorities: Array | None  # a sum tree, with 0 for each slot that must not be drawn
    stack: int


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
        for _ in range(ring.stack):
            set_leaf(priorities, slot, 0.0)
            slot = following(ring, slot)


@inlined
def _show(ring: Ring, lane: int, obs: Array, legal: Array | None, row: int) -> None:
    slot = cursor(ring, lane)
    ring.starts[slot] = False
    _withdraw(ring, ring.priorities, slot)
    copy_entry(ring.obs, slot, obs, (row, lane))
    copy_entry(ring.legal, slot, legal, (row, lane))


@kernel
def begin_episode(ring: Ring, steps: Steps, lane: int) -> None:
    """Show row 0 at the lane's cursor. An episode that was open there stays, as a truncated one."""
    if ring.written[lane]:
        ring.written[lane] += 1
    _show(ring, lane, steps.obs, steps.legal, 0)


@kernel
def add(ring: Ring, steps: Steps, shaped_reward: Array, ticks: int) -> None:
    for tick in range(ticks):
        for lane in range(len(ring.written)):
            if steps.age[tick, lane]:
                slot = cursor(ring, lane)
                ring.starts[slot] = True
                _admit(ring.priorities, slot)
                for agent in range(ring.action.shape[1]):
                    ring.action[slot, agent] = steps.action[tick, lane, agent]
                    ring.reward[slot, agent] = shaped_reward[tick, lane, agent]
                    ring.terminal[slot, agent] = steps.terminal[tick, lane, agent]
                ring.written[lane] += 1
                if steps.episode_end[tick, lane]:
                    _show(ring, lane, steps.final_obs, steps.final_legal, tick)
                    ring.written[lane] += 1
            _show(ring, lane, steps.obs, steps.legal, tick + 1)
