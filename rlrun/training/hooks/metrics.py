"""Writes episodes.csv, and the rows of metrics.jsonl, each with the means since the row before."""

from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from rlrun.config.schema import Config
from rlrun.evaluation.evaluator import missing_key_warning
from rlrun.records import Array, StateDict
from rlrun.store.logger import EPISODE_COLUMNS, RunLogger
from rlrun.store.tensorboard import TensorBoardWriter, require_tensorboard
from rlrun.training.env_source import EnvSource
from rlrun.training.hooks.base import Due, Hook, RunView
from rlrun.training.hooks.intervals import log_interval

_EPISODES_BEFORE_WARNING = 50


class MetricsHook(Hook):
    every_seconds = 1.0  # finished episodes wait in memory no longer than this
    first_interval = 100

    def __init__(self, config: Config, closers: ExitStack) -> None:
        if config.log.tensorboard:
            require_tensorboard()
        self._config, self._closers, self.every_steps = config, closers, log_interval(config)
        self.shortest_auto_interval = config.shortest_default_log_interval
        self._sums = np.zeros(4)  # of episodes, their lengths, their returns and their shaped returns
        self._info_sums: dict[str, list[float]] = {}  # by name: the count of the values, and their sum
        self._unreported, self._episodes_seen = list(config.log.info), 0

    def start(self, view: RunView, state: StateDict | None) -> None:
        self._logger = RunLogger(view.folder.path)
        self._logger.restore(state["sizes"] if state else {})
        self._sums[:], view.rows = state["sums"] if state else 0, self._logger.read_metrics()
        self._episodes_logged, self._is_row_due = view.agent.counters.episodes, False
        self._board, self._info_sums = None, state.get("info_sums", {}) if state else {}
        view.new_metrics |= state.get("new", {}) if state else {}
        if self._config.log.tensorboard:
            self._board = self._closers.enter_context(closing(TensorBoardWriter(view.folder.path / "tensorboard")))
            for row in view.rows:
                self._board.add(row)

    def next_due(self, view: RunView) -> Due:
        has_ended = "on_episode" in view.callback_methods and view.agent.counters.episodes != self._episodes_logged
        return Due(view.steps) if view.new_metrics or has_ended else self._due

    def uses_learner(self, view: RunView) -> bool:
        """Only a row has the learner's means."""
        return bool(view.new_metrics or view.steps >= self._due.step)

    def run(self, view: RunView) -> None:
        self._log_episodes(view)
        # The run's last row is left to `finish`, which has the closing evaluation for it.
        self._is_row_due = self.uses_learner(view)
        if self._is_row_due and view.limits.reached() in (None, "signal"):
            self._write_row(view)

    def finish(self, view: RunView) -> None:
        self._log_episodes(view)
        self._write_row(view)
        if self._episodes_seen or (view.agent.config.is_offline and view.best.last_step):
            self._warn_of_unreported(view)

    def state_dict(self, view: RunView) -> StateDict:
        self._log_episodes(view, may_raise=False)
        return {
            "sums": self._sums,
            "info_sums": self._info_sums,
            "sizes": self._logger.state(),
            "new": view.new_metrics,
        }

    def _log_episodes(self, view: RunView, may_raise: bool = True) -> None:
        if not isinstance(source := view.agent.source, EnvSource):
            return
        (episodes, info), self._episodes_logged = source.returns.take_finished(), view.agent.counters.episodes
        if len(episodes):
            self._episodes_seen += len(episodes)
            # They are added one by one, so that the rounding does not depend on when this runs.
            self._sums = np.vstack((self._sums, np.insert(episodes[:, 2:], 0, 1, axis=1))).cumsum(axis=0)[-1].copy()
            for name, column in info.items():
                (count, total), values = self._info_sums.get(name, (0, 0.0)), column[~np.isnan(column)]
                self._info_sums[name] = [count + len(values), float(np.append(total, values).cumsum()[-1])]
            for index in range(len(episodes) if "on_episode" in view.callback_methods else 0):
                view.tell("on_episode", _episode_at(index, episodes, info))
            self._logger.add_episodes(episodes, info, may_raise)

    def _write_row(self, view: RunView) -> None:
        step, agent = view.steps, view.agent
        added, view.new_metrics = view.new_metrics, {}
        if (step == view.rows[-1]["step"]) if view.rows else not (step or added):
            return
        row = {"step": step, "seconds": round(view.clock.seconds, 4)}
        row |= {"updates": agent.learner.updates, "episodes": agent.counters.episodes}
        if self._sums[0]:
            row |= zip(("length", "return", "shaped_return"), (self._sums[1:] / self._sums[0]).tolist(), strict=True)
            for name, (count, total) in self._info_sums.items():
                if count := self._sums[0] if name == "success" else count:  # An episode without a report has failed.
                    row[name] = float(total / count)
            self._sums[:], self._info_sums = 0, {name: [0, 0.0] for name in self._info_sums}
        row |= agent.learner.take_means()
        if agent.epsilon is not None:
            row["epsilon"] = agent.epsilon
        view.rows.append(row := row | {"lr": agent.lr, **added})
        view.tell("on_metrics", row, is_closing=not self._is_row_due)
        self._is_row_due = False
        self._logger.add_metrics(row)
        if self._board:
            self._board.add(row)
        if self._episodes_seen >= _EPISODES_BEFORE_WARNING:
            self._warn_of_unreported(view)

    def _warn_of_unreported(self, view: RunView) -> None:
        while self._unreported:
            key = self._unreported.pop(0)
            if not any(key in row or f"eval_{key}" in row for row in view.rows):
                view.listener(missing_key_warning(key))


def _episode_at(index: int, episodes: Array, info: dict[str, Array]) -> dict[str, Any]:
    """Gives a row of episodes.csv by its columns' names. An empty cell is None."""
    step, lane, length, *returns = episodes[index].tolist()
    reported = {name: None if np.isnan(column[index]) else column.item(index) for name, column in info.items()}
    return dict(zip(EPISODE_COLUMNS, (int(step), int(lane), int(length), *returns), strict=True)) | reported
