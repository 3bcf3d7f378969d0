"""The ring, and the compiled writes to it."""

from typing import Any, NamedTuple

from rlrun.kernels.compiled import copy_into, inlined, is_alive, kernel, weight_at
from rlrun.records import Array, Rollout
from rlrun.replay.sum_tree import HIGHEST, set_leaf


class Ring(NamedTuple):
    """The slots, `[positions * lanes, agents, ...]`. A lane's next slot lies `lanes` further on, and wraps around.

    A slot holds an observation and the step taken from it. An episode's final observation, and the one at each
    lane's cursor, start no transition. The `lookback - 1` slots ahead of a cursor are never sampled, since the steps
    before them have been overwritten.
    """

    obs: Array
    legal: Array | None
    alive: Array | None
    global_state: Array | None
    action: Array
    reward: Array
    """`[slots, reward groups]`, like `terminal`."""
    terminal: Array
    starts: Array
    """`[slots]`: whether the slot starts a transition."""
    written: Array
    """`[lanes]`: how many slots each lane has ever written. The lane's cursor follows from it."""
    priorities: Array | None
    """A sum tree, with 0 for each slot that must not be sampled."""
    lookback: int
    """How many slots one input row is made from."""
    truncated: Array | None = None
    """Under a mixer, `[slots, agents]`: whether the step truncated the agent while its team's episode went on."""
    player: Array | None = None
    """In a turn-based game, `[slots, 1]`: the seat that has the turn."""


@inlined
def _copy_entry(target: Any, slot: int, source: Any, row: int, lane: int) -> None:
    """Copies one lane's entry of a rollout's field, unless the task lacks that field."""
    if target is not None:
        copy_into(target[slot], source[row, lane])


@inlined
def cursor(ring: Ring, lane: int) -> int:
    return int((ring.written[lane] * len(ring.written) + lane) % len(ring.starts))


@inlined
def moved(slot: int, distance: int, slots: int) -> int:
    """Moves around a ring of this many slots. A step along a lane has the number of lanes as its `distance`."""
    slot += distance
    return slot - slots if slot >= slots else slot + slots if slot < 0 else slot


@inlined
def _give_highest_priority(priorities: Array | None, slot: int) -> None:
    if priorities is not None:
        set_leaf(priorities, slot, priorities[HIGHEST])


@inlined
def _clear_priorities(ring: Ring, priorities: Array | None, slot: int) -> None:
    if priorities is not None:
        for _ in range(ring.lookback):
            set_leaf(priorities, slot, 0.0)
            slot = moved(slot, len(ring.written), len(ring.starts))


@inlined
def _observe(ring: Ring, lane: int, observed: tuple[Any, ...], row: int) -> None:
    obs, legal, alive, global_state, player = observed
    slot = cursor(ring, lane)
    ring.starts[slot] = False
    _clear_priorities(ring, ring.priorities, slot)
    _copy_entry(ring.obs, slot, obs, row, lane)
    _copy_entry(ring.legal, slot, legal, row, lane)
    _copy_entry(ring.alive, slot, alive, row, lane)
    _copy_entry(ring.global_state, slot, global_state, row, lane)
    _copy_entry(ring.player, slot, player, row, lane)


@inlined
def _note_truncation(truncated: Any, alive: Any, rollout: Rollout, slot: int, t: int, lane: int, agent: int) -> None:
    if truncated is None or alive is None:
        return
    has_left = alive[t, lane, agent] and not alive[t + 1, lane, agent] and not rollout.episode_end[t, lane]
    truncated[slot, agent] = has_left and not rollout.terminal[t, lane, agent]


@inlined
def _credit_late_reward(ring: Ring, alive: Any, slot: int, agent: int, steps_before: int, gamma: float) -> None:
    """Adds the reward of an agent that did not act, discounted, to the step of this episode in which it terminated."""
    if alive is None or alive[slot, agent] or not ring.reward[slot, agent]:
        return
    reward = ring.reward[slot, agent]
    for _ in range(min(steps_before, len(ring.starts) // len(ring.written) - 1)):
        slot = moved(slot, -len(ring.written), len(ring.starts))
        reward *= gamma
        if alive[slot, agent]:
            ring.reward[slot, agent] += reward * ring.terminal[slot, agent]
            break


@inlined
def _store_step(ring: Ring, slot: int, rollout: Rollout, t: int, lane: int, gamma: float) -> None:
    """Under a mixer the reward is the team's, and the team terminates when its episode ends with nobody left."""
    agents = ring.obs.shape[1]
    for column in range(ring.action.shape[1]):
        ring.action[slot, column] = rollout.action[t, lane, column]
    team_reward = 0.0
    is_over = rollout.episode_end[t, lane]
    for agent in range(agents):
        at = (t, lane, agent)
        _note_truncation(ring.truncated, rollout.alive, rollout, slot, t, lane, agent)
        if ring.reward.shape[1] == agents:
            ring.reward[slot, agent] = rollout.reward[at]
            ring.terminal[slot, agent] = rollout.terminal[at]
            _credit_late_reward(ring, ring.alive, slot, agent, rollout.episode_step[t, lane] - 1, gamma)
        else:
            team_reward += weight_at(rollout.reward_weight, at) * rollout.reward[at]
            is_over &= not is_alive(rollout.final_alive, at)
    if ring.reward.shape[1] != agents:
        ring.reward[slot, 0] = team_reward
        ring.terminal[slot, 0] = is_over


@kernel
def begin_episode(ring: Ring, rollout: Rollout, lane: int) -> None:
    """Writes row 0 at the lane's cursor. An episode that was open there stays, as a truncated one."""
    if ring.written[lane]:
        ring.written[lane] += 1
    _observe(ring, lane, (rollout.obs, rollout.legal, rollout.alive, rollout.global_state, rollout.player), 0)


@kernel
def add(ring: Ring, gamma: float, rollout: Rollout) -> None:
    final = (
        rollout.final_obs,
        rollout.final_legal,
        rollout.final_alive,
        rollout.final_global_state,
        rollout.final_player,
    )
    observed = (rollout.obs, rollout.legal, rollout.alive, rollout.global_state, rollout.player)
    for t in range(len(rollout.action)):
        for lane in range(len(ring.written)):
            if rollout.episode_step[t, lane]:
                slot = cursor(ring, lane)
                ring.starts[slot] = True
                _give_highest_priority(ring.priorities, slot)
                _store_step(ring, slot, rollout, t, lane, gamma)
                ring.written[lane] += 1
                if rollout.episode_end[t, lane]:
                    _observe(ring, lane, final, t)
                    ring.written[lane] += 1
            elif rollout.episode_end[t, lane]:
                ring.written[lane] += ring.starts[moved(cursor(ring, lane), -len(ring.written), len(ring.starts))]
            _observe(ring, lane, observed, t + 1)
