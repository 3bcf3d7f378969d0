"""The rows of metrics.jsonl, each with the means since the row before."""

from typing import Any

import numpy as np

from rlrun.config.schema import value_at
from rlrun.records import Array, StateDict
from rlrun.store.logger import RunLogger
from rlrun.store.tensorboard import TensorBoardWriter
from rlrun.training.parts import Parts


class Metrics:
    def __init__(self, parts: Parts, logs: RunLogger, board: TensorBoardWriter | None) -> None:
        self._parts, self._logs, self._board = parts, logs, board
        parts.episodes.on_finished = self._add_episodes
        self._sums = np.zeros(4)  # episodes, length, return, shaped return
        self.latest: dict[str, Any] = {"step": 0}  # each key's newest value
        self.returns: list[float] = []

    def write_row(self, seconds: float, judged: dict[str, float]) -> None:
        parts, step = self._parts, self._parts.episodes.steps
        if step == self.latest["step"]:
            return
        parts.episodes.flush()
        row = {
            "step": step,
            "seconds": round(seconds, 4),
            "updates": parts.learner.updates,
            "episodes": parts.episodes.count,
        }
        if self._sums[0]:
            row |= zip(("length", "return", "shaped_return"), (self._sums[1:] / self._sums[0]).tolist(), strict=True)
            self._sums[:] = 0
        row |= parts.learner.take_means()
        if parts.config.data is None:
            row["epsilon"] = value_at(parts.config.algorithm.epsilon, step)
        row |= {"lr": value_at(parts.config.algorithm.lr, step), **judged}
        self._logs.add_metrics(row)
        self._remember(row)

    def state(self) -> StateDict:
        self._parts.episodes.flush()
        return {"sums": self._sums, "sizes": self._logs.state()}

    def restore(self, state: StateDict) -> None:
        self._sums[:] = state["sums"]
        self._logs.restore(state["sizes"])
        for row in self._logs.read_metrics():
            self._remember(row)

    def _add_episodes(self, rows: Array) -> None:
        self._logs.add_episodes(rows)
        self._sums += (len(rows), *rows[:, 2:].sum(axis=0))

    def _remember(self, row: dict[str, Any]) -> None:
        self.latest |= row
        if self._board:
            self._board.add(row)
        if (key := "eval_return" if self._parts.config.data else "return") in row:
            self.returns.append(row[key])
