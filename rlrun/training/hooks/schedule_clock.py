"""Advances the schedules that are measured in seconds."""

from rlrun.training.hooks.base import Hook, RunContext, Timer


class ScheduleClockHook(Hook):
    uses_learner = False

    def __init__(self, context: RunContext) -> None:
        super().__init__(Timer(seconds=0.01))
        self._context = context

    def run(self) -> None:
        self._context.agent.counters.seconds = self._context.clock.seconds
