"""A log's shaped rewards, and the returns that follow from them."""

import numpy as np

from rlrun.compiled import kernel
from rlrun.config.schema import Config
from rlrun.data.dataset import Dataset
from rlrun.errors import ConfigError
from rlrun.records import Array, Rollout
from rlrun.shaping import Shaping
from rlrun.spaces.task import TaskSpec

_ROWS_AT_ONCE = 2048


def shaped_rewards(log: Dataset, config: Config, spec: TaskSpec) -> Array:
    """The terms see the log as one lane, in which a closing row is a tick where nobody acts."""
    if not config.shaping:
        return log.reward
    steps = Rollout.empty(_ROWS_AT_ONCE, 1, 1, log.state.shape[1], np.float32, None)
    steps = steps._replace(action=steps.action.view(np.uint64))
    steps.success[:] = -1
    shaping = Shaping(config.shaping, steps, spec, config.algorithm.gamma, None, sees_ends=False)
    shaped = np.zeros_like(log.reward)
    for first in range(0, len(shaped) - 1, _ROWS_AT_ONCE):
        ticks = min(_ROWS_AT_ONCE, len(shaped) - 1 - first)
        rows = slice(first, first + ticks)
        steps.obs[: ticks + 1, 0, 0] = log.state[first : first + ticks + 1]
        steps.action[:ticks, 0, 0] = log.ids[log.offsets[rows] + log.selected[rows]]
        steps.reward[:ticks, 0, 0], steps.terminal[:ticks, 0, 0] = log.reward[rows], log.terminal[rows]
        steps.episode_step[:ticks, 0] = log.starts[rows]
        shaping.apply(ticks)
        shaped[rows] = np.where(log.starts[rows], shaping.shaped[:ticks, 0, 0], 0)
    for row in np.flatnonzero(~(np.abs(shaped) <= np.finfo(np.float32).max)):
        episode = np.searchsorted(log.bounds, row, side="right") - 1
        where = f"step {row - log.bounds[episode] + 1} of logged episode {episode + 1}"
        raise ConfigError("shaping", f"gives {shaped[row]} at {where}, and a reward must be finite in float32")
    return shaped


def returns_to_go(log: Dataset, reward: Array, gamma: float) -> Array:
    """From each row to its episode's end."""
    returns = reward.copy()
    _add_what_follows(returns, log.starts, gamma)
    return returns


@kernel
def _add_what_follows(returns: Array, starts: Array, gamma: float) -> None:
    for row in range(len(returns) - 2, -1, -1):
        if starts[row]:
            returns[row] += gamma * returns[row + 1]
