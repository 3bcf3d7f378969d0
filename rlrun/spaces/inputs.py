"""The one definition of the network's input. The actor, the replay, a loaded policy and the exports all follow it."""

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

    def split(self, rows: Any) -> tuple[Any, Any]:
        """Views of an array or a tensor of rows: the frames `[..., stack, width]` and the flags `[..., flag_width]`."""
        end = rows.shape[-1] - self.flag_width
        return rows[..., :end].reshape(*rows.shape[:-1], self.stack, end // self.stack), rows[..., end:]


def is_flag_set(layout: InputLayout, column: Any, agent: Any, last_action: Any) -> Any:
    """Takes numbers in a kernel, and arrays or tensors that broadcast elsewhere."""
    action = column - layout.agent_id_width
    return ((action < 0) & (column == agent)) | ((action >= 0) & (action == last_action))


def blank_for(dtype: np.dtype[Any]) -> int:
    """What fills the frames from before an episode began: zeros, or for a discrete observation no state at all."""
    return -1 if dtype == np.int32 else 0


class InputStacker:
    """Makes each step's input rows from those of the step before."""

    def __init__(self, layout: InputLayout, width: int, dtype: np.dtype[Any]) -> None:
        self._layout, self._blank, self._columns = layout, blank_for(dtype), np.arange(layout.flag_width)
        self.row_width = layout.stack * width + layout.flag_width

    def push(self, out: Array, previous: Array, obs: Array, agent: Array, last_action: Array, is_new: Array) -> None:
        """`out` and `previous` are `[lanes, agents, row_width]`, and `obs` is `[lanes, agents, width]`.

        `agent` and `last_action` broadcast to `[lanes, agents]`. `is_new`, `[lanes]`, marks episodes that just began.
        """
        frames, flags = self._layout.split(out)
        if self._layout.stack > 1:
            frames[:, :, :-1] = self._layout.split(previous)[0][:, :, 1:]
            frames[is_new] = self._blank
        frames[:, :, -1] = obs
        if len(self._columns):
            flags[...] = is_flag_set(self._layout, self._columns, agent[..., None], last_action[..., None])
