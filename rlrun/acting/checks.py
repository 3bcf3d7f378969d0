"""Finds experience that must never reach the replay: a quick test of each rollout, and the message for a fault."""

from typing import Any

import numpy as np

from rlrun.kernels.compiled import inlined, kernel
from rlrun.records import Array, Rollout

_LARGEST = float(np.finfo(np.float32).max)
LARGEST_REWARD = float(np.float32(1e30))  # Sums of rewards, and the errors of values, must fit float32 too.
REWARD_LIMIT = f"the limit for the size of a reward is {LARGEST_REWARD:g}; scale the rewards down"


@inlined
def _lie_within(values: Array, largest: float) -> bool:
    fits = True
    for value in values.flat:
        fits &= abs(value) <= largest
    return fits


@inlined
def _allows_an_action(legal: Any, at: Any) -> bool:
    if legal is None:
        return True
    return bool(legal[at].any())


@kernel
def is_sound(rollout: Rollout, shaped_reward: Array) -> bool:
    """Whether all values lie within their limits, and each truncated agent has a legal action to bootstrap from."""
    sound = _lie_within(rollout.obs, _LARGEST)
    sound &= _lie_within(rollout.reward, LARGEST_REWARD) & _lie_within(shaped_reward, LARGEST_REWARD)
    for t in range(len(rollout.action)):
        for lane in range(rollout.action.shape[1]):
            if rollout.episode_end[t, lane]:
                sound &= _lie_within(rollout.final_obs[t, lane], _LARGEST)
                for agent in range(rollout.terminal.shape[2]):
                    at = (t, lane, agent)
                    sound &= rollout.terminal[at] or _allows_an_action(rollout.final_legal, at)
    return sound


def first_fault(rollout: Rollout, shaped_reward: Array, steps_before: int) -> str:
    """Says where and why `is_sound` refused a rollout."""
    step = steps_before
    next_obs = rollout.next_obs()
    for t, lane in np.ndindex(rollout.episode_end.shape):
        step += bool(rollout.episode_step[t, lane])
        where = f"lane {lane}, step {step} (step {rollout.episode_step[t, lane]} of its episode)"
        for name, values in (
            ("observation", rollout.obs[t, lane]),
            ("reward", rollout.reward[t, lane]),
            ("observation", next_obs[t, lane]),
            ("shaped reward", shaped_reward[t, lane]),
            ("observation after the reset", rollout.obs[t + 1, lane]),
        ):
            if len(bad := values[~(np.abs(values) <= _LARGEST)]):
                return f"{where}: the {name} holds {bad[0]}, and must be finite in float32"
            if name.endswith("reward") and len(bad := values[np.abs(values) > np.float64(LARGEST_REWARD)]):
                return f"{where}: the {name} is {bad[0]:g}, and {REWARD_LIMIT}"
        if rollout.final_legal is not None and rollout.episode_end[t, lane]:
            for agent in np.flatnonzero(~rollout.terminal[t, lane] & ~rollout.final_legal[t, lane].any(axis=-1)):
                return f"{where}: agent {agent} has no legal action where it was truncated, so that state has no value"
    raise AssertionError("the rollout is sound")
