"""Writes episodes.csv, and the rows of metrics.jsonl, each with the means since the row before."""

from contextlib import ExitStack, closing

import numpy as np

from rlrun.config.schema import Config, value_at
from rlrun.records import StateDict
from rlrun.store.logger import RunLogger
from rlrun.store.tensorboard import TensorBoardWriter, require_tensorboard
from rlrun.training.env_source import EnvSource
from rlrun.training.hooks.base import Due, Hook, RunView


class MetricsHook(Hook):
    every_seconds = 1.0  # finished episodes wait in memory no longer than this

    def __init__(self, config: Config, closers: ExitStack) -> None:
        if config.log.tensorboard:
            require_tensorboard()
        self._config, self._closers, self.every_steps = config, closers, config.log.every
        self._sums = np.zeros(4)  # of episodes, their lengths, their returns and their shaped returns

    def start(self, view: RunView, state: StateDict | None) -> None:
        self._logger = RunLogger(view.folder.path)
        self._logger.restore(state["sizes"] if state else {})
        self._sums[:], view.rows = state["sums"] if state else 0, self._logger.read_metrics()
        self._board = None
        view.new_metrics |= state.get("new", {}) if state else {}
        if self._config.log.tensorboard:
            self._board = self._closers.enter_context(closing(TensorBoardWriter(view.folder.path / "tensorboard")))
            for row in view.rows:
                self._board.add(row)

    def next_due(self, view: RunView) -> Due:
        return Due(view.steps) if view.new_metrics else self._due

    def run(self, view: RunView) -> None:
        self._log_episodes(view)
        # The run's last row is left to `finish`, which has the closing evaluation for it.
        if (view.new_metrics or view.steps >= self._due.step) and view.limits.reached() in (None, "signal"):
            self._write_row(view)

    def finish(self, view: RunView) -> None:
        self._log_episodes(view)
        self._write_row(view)

    def state_dict(self, view: RunView) -> StateDict:
        self._log_episodes(view, may_raise=False)
        return {"sums": self._sums, "sizes": self._logger.state(), "new": view.new_metrics}

    def _log_episodes(self, view: RunView, may_raise: bool = True) -> None:
        if isinstance(source := view.agent.source, EnvSource) and len(episodes := source.returns.take_finished()):
            # They are added one by one, so that the rounding does not depend on when this runs.
            self._sums = np.vstack((self._sums, np.insert(episodes[:, 2:], 0, 1, axis=1))).cumsum(axis=0)[-1].copy()
            self._logger.add_episodes(episodes, may_raise)

    def _write_row(self, view: RunView) -> None:
        step, agent, algorithm = view.steps, view.agent, self._config.algorithm
        added, view.new_metrics = view.new_metrics, {}
        if step == (view.rows[-1]["step"] if view.rows else 0):
            return
        row = {"step": step, "seconds": round(view.clock.seconds, 4)}
        row |= {"updates": agent.learner.updates, "episodes": agent.counters.episodes}
        if self._sums[0]:
            row |= zip(("length", "return", "shaped_return"), (self._sums[1:] / self._sums[0]).tolist(), strict=True)
            self._sums[:] = 0
        row |= agent.learner.take_means()
        if self._config.data is None:
            row["epsilon"] = value_at(algorithm.epsilon, step)
        view.rows.append(row := row | {"lr": value_at(algorithm.lr, step), **added})
        self._logger.add_metrics(row)
        if self._board:
            self._board.add(row)
