"""A data set is a replay that is filled once."""

import numpy as np

from rlrun.config.schema import Config
from rlrun.data.dataset import Dataset
from rlrun.kernels.compiled import kernel
from rlrun.records import Array
from rlrun.replay.buffer import Replay
from rlrun.replay.ring import Ring
from rlrun.replay.sequences import first_position
from rlrun.replay.sum_tree import empty_tree, set_leaves
from rlrun.spaces.inputs import InputLayout


class DatasetReplay(Replay):
    """One full lane over the data set's own arrays. A stored action is a position in its row's legal list.

    Only the rows that `starts` marks are sampled. `reward` is float32, `[rows, 1]`, and may be filled in later.
    A data set that still has its players is learned by negamax.
    """

    has_lists = True

    def __init__(self, config: Config, dataset: Dataset, starts: Array, reward: Array) -> None:
        rows = len(starts)
        priorities = empty_tree(rows) if config.replay.prioritized else None
        obs, action, terminal = dataset.state[:, None], dataset.selected[:, None], dataset.terminal[:, None]
        ring = Ring(obs, None, None, None, action, reward, terminal, starts, np.array([rows]), priorities, lookback=1)
        ring = ring._replace(player=None if dataset.player is None else dataset.player[:, None])
        super().__init__(config, ring, InputLayout(config.network.frame_stack))
        self.dataset = dataset
        drawn = np.flatnonzero(starts)
        if sequences := self.sequences:
            episode_step = drawn - np.repeat(dataset.bounds[:-1], np.diff(dataset.bounds))[drawn]
            drawn = np.unique(first_position(drawn, episode_step, sequences.length, sequences.burn_in, rows))
            sequences.is_first[drawn] = True
        if priorities is not None:
            set_leaves(priorities, drawn, np.ones(len(drawn)))

    def joined_lists(self, slots: Array) -> tuple[Array, Array]:
        return self.dataset.joined_lists(slots)


def discounted_returns(rewards: Array, starts: Array, gamma: float) -> Array:
    """Gives each row's return to the end of its episode."""
    _add_later_rewards(returns := rewards.copy(), starts, gamma)
    return returns


def unit_of(returns: Array) -> float:
    """Gives the returns' root mean square, which rewards are divided by. Shifting them would change the task."""
    return max(float(np.sqrt(np.mean(np.square(returns, dtype=np.float64)))), 1e-30) if returns.any() else 1.0


@kernel
def _add_later_rewards(returns: Array, starts: Array, gamma: float) -> None:
    for row in range(len(returns) - 2, -1, -1):
        if starts[row]:
            returns[row] += gamma * returns[row + 1]
