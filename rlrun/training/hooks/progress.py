"""Tells the listener how far the run has come."""

from rlrun.records import Progress
from rlrun.training.hooks.base import Hook, RunView


class ProgressHook(Hook):
    every_seconds = 0.0  # until the first report, which comes at once

    def __init__(self) -> None:
        self._rows_read, self._loss = 0, None
        self._returns: list[float] = []
        self._info: dict[str, float] = {}

    def uses_learner(self, view: RunView) -> bool:
        return False

    def run(self, view: RunView) -> None:
        config, self.every_seconds = view.agent.config, 0.25
        names = [prefix + name for name in ("success", *config.log.info) for prefix in ("", "eval_")]
        for row in view.rows[self._rows_read :]:
            self._info |= {name: row[name] for name in names if name in row}
            self._rows_read, self._loss = self._rows_read + 1, row.get("loss", self._loss)
            if (value := row.get("eval_return" if config.is_offline else "return")) is not None:
                self._returns.append(value)
        fraction, seconds_left = view.limits.outlook()
        progress = Progress(
            steps=view.steps,
            episodes=view.agent.counters.episodes,
            fraction=fraction,
            seconds_left=seconds_left,
            steps_per_second=view.steps / view.clock.seconds,
            epsilon=view.agent.epsilon,
            loss=self._loss,
            eval_return=view.best.last_return,
            returns=self._returns,
            validation=view.validation,
            info={name: self._info[name] for name in names if name in self._info},
        )
        view.listener(progress)
