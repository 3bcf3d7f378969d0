"""Where a run's time went, over all of its commands."""

from collections.abc import Callable
from time import perf_counter
from typing import TypeVarTuple

from rlrun.records import StateDict

Arguments = TypeVarTuple("Arguments")


class Clock:
    """`spent` holds the seconds of each phase, and `seconds` is the whole time."""

    def __init__(self) -> None:
        self.spent = dict.fromkeys(("env", "act", "store", "learn", "eval", "checkpoint"), 0.0)
        self._started = perf_counter()

    @property
    def seconds(self) -> float:
        return perf_counter() - self._started

    def timed(self, phase: str, work: Callable[[*Arguments], None]) -> Callable[[*Arguments], None]:
        """Gives `work` again, with its time counted under `phase`."""

        def timed_work(*arguments: *Arguments) -> None:
            started = perf_counter()
            work(*arguments)
            self.spent[phase] += perf_counter() - started

        return timed_work

    def start(self, state: StateDict | None) -> None:
        """Starts from 0, or goes on from a checkpoint."""
        self._started = perf_counter() - (state["seconds"] if state else 0)
        self.spent.update(state["spent"] if state else {})

    def state_dict(self) -> StateDict:
        return {"seconds": self.seconds, "spent": self.spent}
