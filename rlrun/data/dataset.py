"""Logged episodes in memory."""

import hashlib
from dataclasses import dataclass

import numpy as np

from rlrun.records import Array


@dataclass(frozen=True)
class Dataset:
    """Episodes as rows in file order. Each episode ends with one closing row that starts no transition.

    The closing row of a truncated episode is its last line. After `Done` the closing row is synthetic: it repeats the
    last state, with the selected id as its only legal id.
    """

    state: Array  # float32 [rows, width]
    ids: Array  # uint64: all rows' legal lists end to end, each in the file's order and without repeats
    offsets: Array  # int64 [rows + 1], into `ids`; every row has at least one id
    selected: Array  # int32 [rows]: a position in the row's own list; 0 in a closing row
    reward: Array  # float64 [rows]; 0 in a closing row
    terminal: Array  # bool [rows]: this row's step had `Done` true
    starts: Array  # bool [rows]: False for closing rows
    bounds: Array  # int64 [episodes + 1]: episode e is rows bounds[e] to bounds[e + 1]
    files: int
    skipped: tuple[str, ...]  # a message for each episode that was left out
    player: Array | None = None  # int64 [rows], in the logs of a table: the seat to move, whose reward `reward` is
    player_reward: Array | None = None  # float64 [rows, players]: what the move paid each seat

    @property
    def players(self) -> int:
        """It is 0 where the lines name no Player."""
        return 0 if self.player_reward is None else int(self.player_reward.shape[1])

    def arrays(self) -> list[Array]:
        steps = (self.state, self.ids, self.offsets, self.selected, self.reward, self.terminal, self.starts)
        return [array for array in (*steps, self.bounds, self.player, self.player_reward) if array is not None]

    def fingerprint(self) -> str:
        """Hashes only the arrays, so that the files may be moved, renamed or compressed."""
        digest = hashlib.sha256()
        for array in self.arrays():
            digest.update(str(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def is_line(self) -> Array:
        """Says for each row whether it is a line of a file. The row after a terminal row is synthetic."""
        return ~np.roll(self.terminal, 1)

    def joined_lists(self, rows: Array) -> tuple[Array, Array]:
        """Gives these rows' lists end to end as int64, and their sizes."""
        offsets = self.offsets[rows]
        ends = self.offsets[rows + 1]
        sizes = ends - offsets
        return self.ids[np.arange(sizes.sum()) + np.repeat(ends - sizes.cumsum(), sizes)].view(np.int64), sizes

    def varying_bits(self) -> list[int]:
        varying = int(np.bitwise_or.reduce(self.ids) & ~np.bitwise_and.reduce(self.ids))
        return [bit for bit in range(64) if varying >> bit & 1]

    def returns(self) -> Array:
        """At a table, they are those of seat 0."""
        rewards = self.reward if self.player_reward is None else self.player_reward[:, 0]
        return np.add.reduceat(rewards, self.bounds[:-1])
