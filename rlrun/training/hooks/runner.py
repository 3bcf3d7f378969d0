"""Runs each hook when it is due."""

import math
from time import perf_counter

from rlrun.records.state import HooksState
from rlrun.store.run_folder import RunFolder
from rlrun.training.hooks.base import Due, Hook, RunContext
from rlrun.training.limits import NEVER


class Hooks:
    """Hooks that are due together run in the order of `hooks`. The loop ends its rollouts at `next_step`."""

    next_step: int
    next_time: float
    _first_due: Due

    def __init__(self, context: RunContext, hooks: dict[str, Hook]) -> None:
        self._context = context
        self._counters = context.agent.counters
        self._hooks = hooks

    def start(self, folder: RunFolder, saved: HooksState | None) -> None:
        """A hook that was due and had not finished when the checkpoint was saved is due again."""
        for name, hook in self._hooks.items():
            hook.start(folder, saved and saved["hooks"].get(name))
            hook.timer.restart(self._counters.steps)
            if saved and name in saved["due"]:
                hook.timer.due = Due(self._counters.steps)
        self._plan()

    def state_dict(self) -> HooksState:
        return {
            "hooks": {name: hook.state_dict() for name, hook in self._hooks.items()},
            "due": [name for name, hook in self._hooks.items() if hook.next_due().step <= self._counters.steps],
        }

    def run_overdue(self) -> None:
        """Runs the hooks that are due before the command's first step."""
        if self._first_due.step <= self._counters.steps:
            self.run_due()

    def run_due(self) -> None:
        if self._counters.steps < self.next_step and perf_counter() < self.next_time:
            return
        if not self._has_come(self._first_due):
            self.next_step = self._counters.steps + 1
            return
        has_waited = False
        for hook in self._hooks.values():
            if self._has_come(hook.next_due()):
                if not has_waited and (hook.uses_learner or not self._context.agent.background):
                    self._context.wait_for_learner()
                    has_waited = True
                hook.run()
                hook.timer.restart(self._counters.steps)
        self._plan()

    def finish(self) -> None:
        for hook in self._hooks.values():
            hook.finish()

    def _has_come(self, due: Due) -> bool:
        return self._counters.steps >= due.step or self._counters.episodes >= due.episode or perf_counter() >= due.time

    def _plan(self) -> None:
        steps = self._counters.steps
        self._first_due = first = Due(*map(min, zip(*(hook.next_due() for hook in self._hooks.values()), strict=True)))
        # While a hook waits for an episode's end, each rollout is one time step long.
        self.next_step = max(first.step if first.episode == NEVER else 0, steps + 1)
        self.next_time = -math.inf if first.step <= steps else first.time
