"""The one definition of the network's input. The actor, the replay, a loaded policy and the exports all follow it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rlrun.records import Array

NO_ACTION = -1
"""The last action of an agent whose episode has just begun, or who did not act."""


class InputLayout(NamedTuple):
    """An input row holds `stack` observations, oldest first, and then flags of 0 or 1 in the same dtype.

    The flags are the agent's index, one-hot, followed by its last action, one-hot. Either may have the width 0.
    """

    stack: int = 1
    agent_id_width: int = 0
    last_action_width: int = 0

    @property
    def flag_width(self) -> int:
        return self.agent_id_width + self.last_action_width

    def row_width(self, width: int) -> int:
        """`width` is that of one stored observation."""
        return self.stack * width + self.flag_width

    def split(self, rows: Any) -> tuple[Any, Any]:
        """Gives views of an array or a tensor: the frames `[..., stack, width]` and the flags `[..., flag_width]`."""
        end = rows.shape[-1] - self.flag_width
        return rows[..., :end].reshape(*rows.shape[:-1], self.stack, end // self.stack), rows[..., end:]


def is_flag_set(layout: InputLayout, column: Any, agent: Any, last_action: Any) -> Any:
    """Says whether the flag in this column is 1. It takes numbers, or arrays or tensors that broadcast."""
    action = column - layout.agent_id_width
    return ((action < 0) & (column == agent)) | ((action >= 0) & (action == last_action))


def blank_for(dtype: np.dtype[Any]) -> int:
    """Gives what fills the frames before an episode: 0, or for a discrete observation an index of no state."""
    return -1 if dtype == np.int32 else 0


def row_pusher(copy: Callable[[Array, Array], None], is_set: Callable[..., Any]) -> Callable[..., None]:
    """Defines `push_row` over NumPy's functions or over compiled ones, so that a loaded policy needs no Numba."""

    def push_row(
        row: Array, previous: Array, obs: Array, layout: InputLayout, blank: int, is_new: bool, agent: int, action: int
    ) -> None:
        """Writes the input row that follows `previous`, with `obs` as its newest frame and `action` as the last one."""
        width = len(obs)
        older = (layout.stack - 1) * width
        if is_new:
            row[:older] = blank
        else:
            copy(row[:older], previous[width : width + older])
        copy(row[older : older + width], obs)
        for column in range(len(row) - older - width):
            row[older + width + column] = is_set(layout, column, agent, action)

    return push_row


push_row = row_pusher(np.copyto, is_flag_set)
