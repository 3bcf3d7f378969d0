"""What a live game lets its player do: choose from a list of `Actions`, or set its `Axes`."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlrun.data.answers import Answer, missing, selecting, steering
from rlrun.data.steps import LineFault, distinct_ids
from rlrun.envs.task import Task
from rlrun.records import Array, Rollout
from rlrun.spaces.id_lists import IdLists


class Controls(ABC):
    """Keeps what each lane's last answer offered, and turns the rollout's actions into requests."""

    @abstractmethod
    def take(self, lane: int, answer: Answer) -> None:
        """Checks and keeps what the answer offers. It raises `LineFault`."""

    @abstractmethod
    def request(self, lane: int, action: list[int]) -> bytes:
        """`action` has an entry for each branch."""

    def allows(self, lane: int, action: Array) -> bool:
        return True

    def store(self, legal: Array | None, row: int, lanes: slice | int) -> None:  # noqa: B027
        """Writes what these lanes were offered into a row of the rollout's `legal` or `final_legal`."""


class ListedIds(Controls):
    """An action is a position in the lane's `ids`. Most games repeat their lists, so only a change costs time."""

    def __init__(self, lists: IdLists, lanes: int) -> None:
        self.ids = [array("Q")] * lanes
        self._listed: list[Any] = [None] * lanes  # each answer's `Actions`
        self._written: list[Sequence[int | str]] = [()] * lanes  # the same without repeats
        self._legal = np.zeros((lanes, 1, 2), np.int64)
        self._rows = [row.data for row in self._legal[:, 0]]
        self._write_list = lists.write
        lists.keep(self._legal)

    def take(self, lane: int, answer: Answer) -> None:
        """After `Done` the list is the id 0, since each stored state needs a value."""
        listed = [0] if answer.done else answer.actions
        if not listed:
            raise missing("Actions")
        if listed == self._listed[lane]:
            return
        self.ids[lane] = ids = distinct_ids(listed)
        self._listed[lane] = self._written[lane] = listed
        if len(ids) < len(listed):
            first_written = {int(one): one for one in reversed(listed)}
            self._written[lane] = [first_written[one] for one in ids]
        self._write_list(ids.tobytes(), self._rows[lane])

    def request(self, lane: int, action: list[int]) -> bytes:
        return selecting(self._written[lane][action[0]])

    def allows(self, lane: int, action: Array) -> bool:
        return bool(action.item() < len(self.ids[lane]))

    def store(self, legal: Any, row: int, lanes: slice | int) -> None:
        legal[row, lanes] = self._legal[lanes]


class Axes(Controls):
    """An action is a bin of each axis."""

    def __init__(self, task: Task) -> None:
        action = task.spec.action
        self._count = len(action.sizes)
        values = action.choice_values()[: action.bins].astype(np.float32)
        self._text_of: Callable[[int], bytes] = [str(value).encode() for value in values].__getitem__

    def take(self, lane: int, answer: Answer) -> None:
        if not answer.done and (count := answer.axes()) != self._count:
            raise missing("Axes") if count is None else LineFault(f"Axes is {count}, and was {self._count} at first")

    def request(self, lane: int, action: list[int]) -> bytes:
        return steering(list(map(self._text_of, action)))


def controls_for(task: Task, rollout: Rollout) -> Controls:
    return ListedIds(task.id_lists, rollout.action.shape[1]) if task.id_lists else Axes(task)
