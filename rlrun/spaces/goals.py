"""The goals in a stored observation, and the environment's rewards and endings for other pairs of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlrun.errors import USER_FAULTS, blaming
from rlrun.records import Array
from rlrun.spaces.nesting import nest
from rlrun.spaces.observations import ObservationSpec, Part

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def goal_spans(observation: ObservationSpec, key: str) -> list[tuple[Part, slice]]:
    return [(part, span) for part, span in observation.spans() if part.path[:1] == (key,)]


def has_goals(observation: ObservationSpec) -> bool:
    """Says whether it has both goals, stored alike and as the environment gave them."""

    def layout(key: str) -> list[tuple[Any, ...]]:
        parts = (part for part, _ in goal_spans(observation, key))
        return [(one.path[1:], one.shape, one.sizes, one.starts, one.stored_as) for one in parts]

    are_changed = any(part.shrinking or part.rows for part, _ in goal_spans(observation, ACHIEVED))
    return bool(layout(ACHIEVED)) and layout(ACHIEVED) == layout(DESIRED) and not are_changed


class Goals:
    """`achieved` and `desired` are the goals' columns. The methods take two arrays of such columns, a goal a row."""

    def __init__(self, observation: ObservationSpec, name: str, find_method: Callable[[str], Any]) -> None:
        self.achieved, self.desired = (
            np.concatenate([np.arange(span.start, span.stop) for _, span in goal_spans(observation, key)])
            for key in (ACHIEVED, DESIRED)
        )
        self._parts = [part for part, _ in goal_spans(observation, ACHIEVED)]
        self._ends = np.cumsum([span.stop - span.start for _, span in goal_spans(observation, ACHIEVED)])
        self._name = name
        self._methods = {method: find_method(method) for method in ("compute_reward", "compute_terminated")}
        self._takes_batches: dict[str, bool] = {}

    @property
    def knows_endings(self) -> bool:
        return self._methods["compute_terminated"] is not None

    def rewards(self, achieved: Array, desired: Array) -> Array:
        return self._call("compute_reward", achieved, desired)

    def endings(self, achieved: Array, desired: Array) -> Array:
        return np.asarray(self._call("compute_terminated", achieved, desired) != 0)

    def _call(self, name: str, achieved: Array, desired: Array) -> Array:
        """Many environments judge only one pair at a time. The first call shows whether this one takes batches."""
        method, goals = self._methods[name], (self._leaves(achieved), self._leaves(desired))

        def at_once() -> Array:
            return np.asarray(method(*map(nest, goals), np.full(len(achieved), {})), np.float64)

        with blaming(f"{self._name}'s {name}"):
            if self._takes_batches.get(name):
                return at_once().reshape(-1)
            pairs = (
                (nest([(path, rows[row]) for path, rows in goal]) for goal in goals) for row in range(len(achieved))
            )
            each = np.array([method(*pair, {}) for pair in pairs], np.float64).reshape(len(achieved))
        if name not in self._takes_batches and len(each) > 1:
            try:
                self._takes_batches[name] = np.allclose(at_once().reshape(each.shape), each)
            except USER_FAULTS:
                self._takes_batches[name] = False
            return self._call(name, achieved, desired)
        return each

    def _leaves(self, columns: Array) -> list[tuple[Any, Array]]:
        """Gives each part of the goals as the environment has it, with one more axis in front."""
        leaves = []
        for part, start, end in zip(self._parts, (0, *self._ends), self._ends, strict=False):
            values = np.ascontiguousarray(columns[:, start:end]).view(part.stored_as)
            if part.sizes:
                values = np.nonzero(values)[1].reshape(len(values), -1) - np.cumsum((0, *part.sizes[:-1])) + part.starts
            leaves.append((part.path[1:], values.astype(part.dtype).reshape(len(values), *part.shape)))
        return leaves
