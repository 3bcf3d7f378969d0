"""Where a run's time went, over all of its commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from rlrun.records import StateDict


class Clock:
    def __init__(self) -> None:
        self.spent = dict.fromkeys(("env", "act", "store", "learn", "eval", "checkpoint"), 0.0)
        self._earlier_seconds, self._started = 0.0, perf_counter()

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + perf_counter() - self._started

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = perf_counter()
        yield
        self.spent[name] += perf_counter() - started

    def state(self) -> StateDict:
        return {"seconds": self.seconds, "spent": self.spent}

    def restore(self, state: StateDict) -> None:
        self._earlier_seconds, self._started = state["seconds"], perf_counter()
        self.spent.update(state["spent"])
