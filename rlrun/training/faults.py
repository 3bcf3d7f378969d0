"""Experience that must never reach the replay: a quick test for each chunk, and the words for what it found."""

from typing import Any

import numpy as np

from rlrun.compiled import inlined
from rlrun.envs.vector_env import VectorEnv
from rlrun.records import Array, Rollout

_LARGEST = float(np.finfo(np.float32).max)


@inlined
def _fits_float32(values: Array) -> bool:
    fits = True
    for value in values.flat:
        fits &= abs(value) <= _LARGEST
    return fits


@inlined
def _allows_an_action(legal: Any, at: Any) -> bool:
    if legal is None:
        return True
    return bool(legal[at].any())


@inlined
def is_sound(steps: Rollout, shaped: Array, ticks: int) -> bool:
    sound = _fits_float32(steps.obs[: ticks + 1]) & _fits_float32(steps.reward[:ticks]) & _fits_float32(shaped[:ticks])
    for tick in range(ticks):
        for lane in range(steps.action.shape[1]):
            if steps.episode_end[tick, lane]:
                sound &= _fits_float32(steps.final_obs[tick, lane])
                for agent in range(steps.action.shape[2]):
                    at = (tick, lane, agent)
                    sound &= steps.terminal[at] or _allows_an_action(steps.final_legal, at)
    return sound


def first_fault(lanes: VectorEnv, shaped: Array, ticks: int, steps_before: int) -> str:
    """For a chunk that `is_sound` refused."""
    steps, step, next_obs = lanes.rollout, steps_before, lanes.rollout.next_obs(ticks)
    for tick, lane in np.ndindex(ticks, lanes.count):
        step += bool(steps.episode_step[tick, lane])
        where = (
            f"{lanes.task.config.name}, lane {lane}, step {step} (step {steps.episode_step[tick, lane]} of its episode)"
        )
        for name, values in (
            ("observation", steps.obs[tick, lane]),
            ("reward", steps.reward[tick, lane]),
            ("observation", next_obs[tick, lane]),
            ("shaped reward", shaped[tick, lane]),
            ("observation after the reset", steps.obs[tick + 1, lane]),
        ):
            if len(bad := values[~(np.abs(values) <= _LARGEST)]):
                return f"{where}: the {name} holds {bad[0]}, and must be finite in float32"
        if steps.final_legal is not None and steps.episode_end[tick, lane]:
            for agent in np.flatnonzero(~steps.terminal[tick, lane] & ~steps.final_legal[tick, lane].any(axis=-1)):
                return f"{where}: agent {agent} has no legal action where it was truncated, so that state has no value"
    raise AssertionError("the chunk is sound")
