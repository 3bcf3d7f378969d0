"""Compiled writes to the ring and draws from it."""

from typing import Any, NamedTuple

from rlrun.compiled import inlined, kernel, random_bits, random_unit
from rlrun.records import Array, Batch, Steps


class Ring(NamedTuple):
    """Slots as `[positions * lanes, agents, ...]`: a lane's next slot lies `lanes` further on, and wraps around.

    A slot holds an observation and the step taken from it. An episode's final observation, and the one at each
    lane's cursor, start no transition.
    """

    obs: Array
    legal: Array | None
    action: Array
    reward: Array
    terminal: Array
    starts: Array  # [slots]
    written: Array  # [lanes]: how far each cursor has ever moved


@inlined
def _copy(target: Any, to: Any, source: Any, at: Any) -> None:
    """One `[agents, width]` entry, of arrays that a task may lack."""
    if target is None:
        return
    for agent in range(target.shape[-2]):
        target_row, source_row = target[to][agent], source[at][agent]
        for column in range(len(target_row)):
            target_row[column] = source_row[column]


@inlined
def _cursor(ring: Ring, lane: int) -> int:
    return int((ring.written[lane] * len(ring.written) + lane) % len(ring.starts))


@inlined
def _following(ring: Ring, slot: int) -> int:
    slot += len(ring.written)
    return slot - len(ring.starts) if slot >= len(ring.starts) else slot


@inlined
def _show(ring: Ring, lane: int, obs: Array, legal: Array | None, row: int) -> None:
    slot = _cursor(ring, lane)
    ring.starts[slot] = False
    _copy(ring.obs, slot, obs, (row, lane))
    _copy(ring.legal, slot, legal, (row, lane))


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
                slot = _cursor(ring, lane)
                ring.starts[slot] = True
                for agent in range(ring.action.shape[1]):
                    ring.action[slot, agent] = steps.action[tick, lane, agent]
                    ring.reward[slot, agent] = shaped_reward[tick, lane, agent]
                    ring.terminal[slot, agent] = steps.terminal[tick, lane, agent]
                ring.written[lane] += 1
                if steps.episode_end[tick, lane]:
                    _show(ring, lane, steps.final_obs, steps.final_legal, tick)
                    ring.written[lane] += 1
            _show(ring, lane, steps.obs, steps.legal, tick + 1)


@inlined
def _choose_uniformly(ring: Ring, slots: Array, key: int, update: int) -> None:
    """Every transition is equally likely: slots that start none are drawn again."""
    furthest = 0
    for written in ring.written:
        furthest = max(furthest, written)
    used = min(furthest * len(ring.written), len(ring.starts))
    stream, draws, row = random_bits(key, update), 0, 0
    while row < len(slots):
        slots[row] = int(random_unit(stream, draws) * used)
        row += ring.starts[slots[row]]
        draws += 1


@inlined
def _fill_windows(ring: Ring, batch: Batch, gamma: float, n_step: int) -> None:
    """A window runs for `n_step` steps, or to the end of the episode, or to the cursor."""
    for row in range(len(batch.slot)):
        first = batch.slot[row]
        last, length = _following(ring, first), 1
        while length < n_step and ring.starts[last]:
            last, length = _following(ring, last), length + 1
        batch.next_slot[row] = last
        for agent in range(ring.action.shape[1]):
            slot, total, discount = first, 0.0, 1.0
            for _ in range(length):
                total += discount * ring.reward[slot, agent]
                discount *= 0.0 if ring.terminal[slot, agent] else gamma
                slot = _following(ring, slot)
            batch.action[row, agent] = ring.action[first, agent]
            batch.reward[row, agent], batch.discount[row, agent] = total, discount


@kernel
def draw(ring: Ring, batch: Batch, gamma: float, n_step: int, key: int, update: int) -> None:
    """Fill `batch` for the update of this number. The same ring and numbers give the same batch."""
    _choose_uniformly(ring, batch.slot, key, update)
    _fill_windows(ring, batch, gamma, n_step)
    for row in range(len(batch.slot)):
        _copy(batch.obs, row, ring.obs, batch.slot[row])
        _copy(batch.next_obs, row, ring.obs, batch.next_slot[row])
        _copy(batch.next_legal, row, ring.legal, batch.next_slot[row])
