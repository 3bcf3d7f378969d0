"""Measures where a run's time goes, over all of its commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from rlrun.records.state import ClockState


class Clock:
    """`spent` holds the seconds of each phase. It is the agent's own dict, to which this adds the hooks' phases."""

    def __init__(self, spent: dict[str, float]) -> None:
        self.spent = spent
        self.spent.update(eval=0.0, checkpoint=0.0)
        self._started = perf_counter()

    @property
    def seconds(self) -> float:
        return perf_counter() - self._started

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started = perf_counter()
        yield
        self.spent[phase] += perf_counter() - started

    def start(self, state: ClockState | None) -> None:
        """Starts from 0, or goes on from a checkpoint."""
        self._started = perf_counter() - (state["seconds"] if state else 0)
        self.spent.update(state["spent"] if state else {})

    def leave_out(self, seconds: float) -> None:
        self._started += seconds

    def state_dict(self) -> ClockState:
        return {"seconds": self.seconds, "spent": self.spent}
