"""What a loaded policy remembers of one agent's episode."""

import numpy as np

from rlrun.networks.cores import Carry
from rlrun.records import Array
from rlrun.spaces.inputs import NO_ACTION, InputLayout, blank_for, push_row


class History:
    """Begins at an episode's start. `agent` is the index that the input row's flags show."""

    def __init__(self, layout: InputLayout, agent: int = 0) -> None:
        self.carry: Carry = None
        self._layout = layout
        self._agent = agent
        self._row = np.zeros(0)
        self._last_action = NO_ACTION

    def row_with(self, frame: Array) -> Array:
        """Gives the input row that follows if this stored observation comes next."""
        row = np.empty(self._layout.row_width(len(frame)), frame.dtype)
        is_new = self._last_action == NO_ACTION
        push_row(row, self._row, frame, self._layout, blank_for(frame.dtype), is_new, self._agent, self._last_action)
        return row

    def advance(self, row: Array, action: int, carry: Carry) -> None:
        self._row = row
        self._last_action = action
        self.carry = carry
