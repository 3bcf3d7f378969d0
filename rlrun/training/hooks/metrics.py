"""Writes episodes.csv, and the rows of metrics.jsonl, each with the means since the row before."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.evaluation.evaluator import missing_key_warning
from rlrun.records import Array, nested
from rlrun.records.state import MetricsState
from rlrun.store.logger import EPISODE_COLUMNS, RunLogger
from rlrun.store.run_folder import RunFolder
from rlrun.store.tensorboard import TensorBoardWriter, require_tensorboard
from rlrun.training.hooks.base import NOW, Due, Hook, RunContext, Timer
from rlrun.training.hooks.callbacks import CallbackHook
from rlrun.training.hooks.intervals import log_interval

FLUSH_SECONDS = 1.0  # Finished episodes are written at least this often.
_EPISODES_BEFORE_WARNING = 50


@dataclass
class MetricsHook(Hook):
    """`rows` holds the rows of metrics.jsonl so far, and `recorded` the further values of the next one."""

    uses_learner = False  # Only a row needs it, and `_write_row` does its own waiting.

    context: RunContext
    callbacks: CallbackHook
    closers: ExitStack

    def __post_init__(self) -> None:
        config = self.context.config
        if config.log.tensorboard:
            require_tensorboard()
        self.timer = Timer(log_interval(config), FLUSH_SECONDS, 100, config.shortest_default_log_interval)
        self.rows: list[dict[str, Any]] = []
        self.recorded: dict[str, float] = {}
        self._board: TensorBoardWriter | None = None
        self._sums = np.zeros(4)  # of episodes, their lengths, their returns and their shaped returns
        self._info_sums: dict[str, list[float]] = {}  # by name: the count of the values, and their sum
        self._unchecked_keys = list(config.log.info)
        self._episodes_seen = 0  # by this command
        self._is_row_due = False

    def record(self, values: dict[str, float]) -> None:
        """Puts values into a row at this step."""
        self.recorded |= values

    def start(self, folder: RunFolder, state: MetricsState | None) -> None:
        self._logger = RunLogger(folder.path)
        self._logger.restore(state["sizes"] if state else None)
        self.rows = self._logger.read_metrics()
        self._episodes_logged = self.context.agent.counters.episodes
        if state:
            self._sums[:] = state["sums"]
            self._info_sums = state["info_sums"]
            self.record(state["new"])
        if self.context.config.log.tensorboard:
            self._board = self.closers.enter_context(closing(TensorBoardWriter(folder.path / "tensorboard")))
            for row in self.rows:
                self._board.add(row)

    def next_due(self) -> Due:
        due = NOW if self.recorded else self.timer.due
        return due._replace(episode=self._episodes_logged + 1) if self.callbacks.listen_to("on_episode") else due

    def run(self) -> None:
        self._log_episodes()
        self._is_row_due = bool(self.recorded) or self.context.steps >= self.timer.due.step
        # `finish` writes the run's last row, since that includes the closing evaluation.
        if self._is_row_due and self.context.limits.reached() in (None, "signal"):
            self._write_row()

    def finish(self) -> None:
        self._log_episodes()
        self._write_row()
        if self._episodes_seen or any("eval_return" in row for row in self.rows):
            self._warn_of_missing_keys()

    def state_dict(self) -> MetricsState:
        self._log_episodes(may_raise=False)
        return {"sums": self._sums, "info_sums": self._info_sums, "sizes": self._logger.state(), "new": self.recorded}

    def _log_episodes(self, may_raise: bool = True) -> None:
        episodes, info = self.context.agent.source.take_episodes()
        self._episodes_logged = self.context.agent.counters.episodes
        if not len(episodes):
            return
        self._episodes_seen += len(episodes)
        # `cumsum` adds one by one, so the rounding does not depend on when this runs.
        self._sums = np.vstack((self._sums, np.insert(episodes[:, 2:], 0, 1, axis=1))).cumsum(axis=0)[-1].copy()
        for name, column in info.items():
            count, total = self._info_sums.get(name, (0, 0.0))
            values = column[~np.isnan(column)]
            self._info_sums[name] = [count + len(values), float(np.append(total, values).cumsum()[-1])]
        if self.callbacks.listen_to("on_episode"):
            for index in range(len(episodes)):
                self.callbacks.notify("on_episode", _episode_at(index, episodes, info))
        self._logger.add_episodes(episodes, info, may_raise)

    def _write_row(self) -> None:
        self.context.wait_for_learner()
        agent = self.context.agent
        step = agent.counters.steps
        recorded = self.recorded
        self.recorded = {}
        if (step == self.rows[-1]["step"]) if self.rows else not (step or recorded):
            return
        row = {"step": step, "seconds": round(self.context.clock.seconds, 4)}
        row |= {"updates": agent.learner.updates, "episodes": agent.counters.episodes}
        row |= self._take_episode_means() | agent.learner.take_means() | agent.source.metrics()
        row = nested(row | {"lr": agent.lr} | recorded)
        self.rows.append(row)
        self.callbacks.notify("on_metrics", row, is_closing=not self._is_row_due)
        self._is_row_due = False
        self._logger.add_metrics(row)
        if self._board:
            self._board.add(row)
        if self._episodes_seen >= _EPISODES_BEFORE_WARNING:
            self._warn_of_missing_keys()

    def _take_episode_means(self) -> dict[str, float]:
        if not (episodes := self._sums[0]):
            return {}
        means = dict(zip(("length", "return", "shaped_return"), (self._sums[1:] / episodes).tolist(), strict=True))
        for name, (count, total) in self._info_sums.items():
            if name == "success":  # An episode that reports none has failed.
                means[name] = float(total / episodes)
            elif count:
                means[name] = float(total / count)
        self._sums[:] = 0
        self._info_sums = {name: [0, 0.0] for name in self._info_sums}
        return means

    def _warn_of_missing_keys(self) -> None:
        while self._unchecked_keys:
            key = self._unchecked_keys.pop(0)
            if not any(key in row or f"eval_{key}" in row for row in self.rows):
                self.context.listener(missing_key_warning(key))


def _episode_at(index: int, episodes: Array, info: dict[str, Array]) -> dict[str, Any]:
    """Gives a row of episodes.csv by its columns' names. An empty cell is None."""
    step, lane, length, *returns = episodes[index].tolist()
    reported = {name: None if np.isnan(column[index]) else column.item(index) for name, column in info.items()}
    return dict(zip(EPISODE_COLUMNS, (int(step), int(lane), int(length), *returns), strict=True)) | reported
