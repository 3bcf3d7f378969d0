"""Builds a `Dataset` row by row. The buffers grow in place and become its arrays, so nothing is held twice."""

import struct
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import psutil

from rlrun.data.dataset import Dataset
from rlrun.data.steps import LoggedStep
from rlrun.errors import UserError
from rlrun.records import Array


class DatasetBuilder:
    def __init__(self) -> None:
        self._state = array("f")
        self._state_offsets = array("q", [0])
        self._ids = array("Q")
        self._offsets = array("q", [0])
        self._selected = array("i")
        self._reward = array("d")
        self._terminal = array("B")
        self._bounds = array("q", [0])
        self._player = array("q")
        self._player_reward = array("d")  # of the closed episodes' rows that start a transition
        self._open_rewards: list[Sequence[float]] = []
        self._players = 0

    @property
    def episodes(self) -> int:
        return len(self._bounds) - 1

    def add(self, step: LoggedStep) -> None:
        self._state.frombytes(_packer(len(step.state))(*step.state))
        self._state_offsets.append(len(self._state))
        self._ids.extend(step.ids)
        self._offsets.append(len(self._ids))
        self._selected.append(step.selected)
        self._reward.append(step.reward)
        self._terminal.append(step.done)
        self._player.append(step.player or 0)
        self._open_rewards.append(step.player_reward)
        if step.done:
            self.add(step._replace(ids=step.ids[step.selected : step.selected + 1], done=False))

    def close_episode(self) -> None:
        """Makes the last row the closing one. An episode without a transition is dropped."""
        if len(self._reward) - self._bounds[-1] < 2:
            self.keep(self.episodes)
        else:
            self._selected[-1] = 0
            self._reward[-1] = 0.0
            self._bounds.append(len(self._reward))
            self._players = len(self._open_rewards[0])
            self._player_reward.extend(chain.from_iterable(self._open_rewards[:-1]))
            self._open_rewards.clear()

    def keep(self, episodes: int) -> None:
        """Drops every row after the first `episodes` episodes."""
        rows = self._bounds[episodes]
        del self._state[self._state_offsets[rows] :], self._state_offsets[rows + 1 :]
        del self._ids[self._offsets[rows] :], self._offsets[rows + 1 :]
        del self._selected[rows:], self._reward[rows:], self._terminal[rows:], self._bounds[episodes + 1 :]
        del self._player[rows:], self._player_reward[(rows - episodes) * self._players :]
        self._open_rewards.clear()

    def finish(self, files: int, skipped: tuple[str, ...]) -> Dataset:
        bounds = np.frombuffer(self._bounds, np.int64)
        starts = np.ones(len(self._reward), bool)
        starts[bounds[1:] - 1] = False
        player = player_reward = None
        if self._player_reward:
            player = np.frombuffer(self._player, np.int64)
            player_reward = np.zeros((len(starts), self._players))
            player_reward[starts] = np.reshape(self._player_reward, (-1, self._players))
        return Dataset(
            state=self._padded_states(),
            ids=np.frombuffer(self._ids, np.uint64),
            offsets=np.frombuffer(self._offsets, np.int64),
            selected=np.frombuffer(self._selected, np.int32),
            reward=np.frombuffer(self._reward, np.float64),
            terminal=np.frombuffer(self._terminal, bool),
            starts=starts,
            bounds=bounds,
            files=files,
            skipped=skipped,
            player=player,
            player_reward=player_reward,
        )

    def _padded_states(self) -> Array:
        """Pads the states to the widest within their own buffer, by moving the last row first."""
        offsets = self._state_offsets
        rows = len(self._reward)
        width = int(np.diff(offsets).max(initial=0))
        zeros = rows * width - len(self._state)
        if 4 * zeros > psutil.virtual_memory().available:
            need = f"padding {rows:,} states to the widest, of {width:,} values, needs {4 * rows * width / 1e9:,.1f} GB"
            raise UserError(f"{need}; without data.pad_states, the odd states are named")
        self._state.frombytes(bytes(4 * zeros))
        flat = np.frombuffer(self._state, np.float32)
        state = flat.reshape(rows, width)
        for row in reversed(range(rows if zeros else 0)):
            values = flat[offsets[row] : offsets[row + 1]]
            state[row, : len(values)] = values
            state[row, len(values) :] = 0
        return state


@lru_cache(16)
def _packer(width: int) -> Callable[..., bytes]:
    """Gives a function that packs floats as float32. `struct` does that three times as fast as NumPy."""
    return struct.Struct(f"{width}f").pack
