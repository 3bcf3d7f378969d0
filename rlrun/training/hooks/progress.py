"""Reports how far the run has come: to the listener, and to the schedules that are measured in seconds."""

from dataclasses import dataclass

from rlrun.evaluation.selection.best import BestAndLast
from rlrun.records import Progress
from rlrun.training.hooks.base import Hook, RunContext, Timer
from rlrun.training.hooks.metrics import MetricsHook
from rlrun.training.hooks.offline import ValidationHook

INTERVAL_SECONDS = 0.25


@dataclass
class ProgressHook(Hook):
    """`curve` is the key of the metrics that is shown as the run's returns."""

    uses_learner = False

    context: RunContext
    best: BestAndLast
    log: MetricsHook
    validation: ValidationHook | None
    curve: str

    def __post_init__(self) -> None:
        self.timer = Timer(seconds=0)  # The first report comes at once.
        self._rows_read = 0
        self._returns: list[float] = []
        self._latest: dict[str, float] = {}  # the last value of each metric

    def run(self) -> None:
        context, agent = self.context, self.context.agent
        self.timer.seconds = INTERVAL_SECONDS
        for row in self.log.rows[self._rows_read :]:
            self._latest |= row
            if row.get(self.curve) is not None:
                self._returns.append(row[self.curve])
        self._rows_read = len(self.log.rows)
        names = [prefix + name for name in ("success", *context.config.log.info) for prefix in ("", "eval_")]
        fraction, seconds_left = context.limits.outlook()
        progress = Progress(
            steps=context.steps,
            episodes=agent.counters.episodes,
            fraction=fraction,
            seconds_left=seconds_left,
            steps_per_second=context.steps / context.clock.seconds,
            epsilon=agent.source.epsilon,
            loss=self._latest.get("loss"),
            eval_return=self.best.last_return,
            returns=self._returns,
            validation=self.validation.latest if self.validation else {},
            info={name: self._latest[name] for name in names if name in self._latest},
        )
        context.listener(progress)


class ScheduleClockHook(Hook):
    uses_learner = False

    def __init__(self, context: RunContext) -> None:
        self.timer = Timer(seconds=0.01)
        self._context = context

    def run(self) -> None:
        self._context.agent.counters.seconds = self._context.clock.seconds
