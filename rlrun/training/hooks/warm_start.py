"""Compares what inherited weights earn with what they earned, and keeps such a record for later runs."""

from rlrun.records import Notice
from rlrun.training.hooks.base import Due, Hook, RunView
from rlrun.training.warm_start import Record, WarmStart, differ


class WarmStartHook(Hook):
    """Follows the evaluation of step 0."""

    def next_due(self, view: RunView) -> Due:
        start = view.agent.warm_start
        is_open = start.has_changed is None and start.inherited.mean_return is not None
        return Due(0) if is_open and view.best.last_step == 0 else Due()

    def run(self, view: RunView) -> None:
        before, now = view.agent.warm_start.inherited, record_of(view, last=True)
        view.agent.follow(start := WarmStart(before, differ(before, now)))
        if view.agent.begins_gently:
            earned = f"the inherited weights earn {now.mean_return:.4g} here and earned {before.mean_return:.4g}"
            finding = "the task has changed" if start.has_changed else "the task seems the same"
            pace = f"the learning rate is held down until step {start.ramp_steps:,.0f}"
            view.listener(Notice(f"{earned}, so {finding}; {pace}"))


def record_of(view: RunView, last: bool) -> Record:
    """Describes the run's last weights, or its best. An offline run plays no steps, and has no return of training."""
    best, before = view.best, view.agent.warm_start.inherited.steps
    if view.agent.config.is_offline:
        return Record(before)
    is_last = last or best.best_step is None
    step = view.steps if is_last else best.best_step or 0
    steps = before + step
    if not is_last:
        return Record(steps, best.best_return, best.best_error, best.best_episodes)
    if best.last_step == step:
        return Record(steps, best.last_return, best.last_error, best.last_episodes)
    return Record(steps)
