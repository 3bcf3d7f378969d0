"""Compares what inherited weights earn now with their record, and writes such records for later runs."""

from dataclasses import dataclass

from rlrun.evaluation.selection.best import BestAndLast
from rlrun.records import Notice
from rlrun.training.agent import Agent
from rlrun.training.hooks.base import NOW, Due, Hook, RunContext
from rlrun.training.warm_start import Record, WarmStart, differ


@dataclass
class WarmStartHook(Hook):
    """Runs once, after the evaluation of step 0."""

    context: RunContext
    best: BestAndLast

    def next_due(self) -> Due:
        start = self.context.agent.warm_start
        is_undecided = start.has_changed is None and start.inherited.mean_return is not None
        return NOW if is_undecided and self.best.last_step == 0 else Due()

    def run(self) -> None:
        agent = self.context.agent
        before = agent.warm_start.inherited
        now = played_record(agent, self.best, last=True)
        agent.follow(start := WarmStart(before, differ(before, now)))
        if agent.begins_gently:
            earned = f"the inherited weights earn {now.mean_return:.4g} here and earned {before.mean_return:.4g}"
            finding = "the task has changed" if start.has_changed else "the task seems the same"
            pace = f"the learning rate is held down until step {start.ramp_steps:,.0f}"
            self.context.listener(Notice(f"{earned}, so {finding}; {pace}"))


def played_record(agent: Agent, best: BestAndLast, last: bool) -> Record:
    """Describes the last weights or the best of a run that plays."""
    before = agent.warm_start.inherited.steps
    if not last and best.best_step is not None:
        return Record(before + best.best_step, best.best_return, best.best_error, best.best_episodes)
    steps = before + agent.counters.steps
    if best.last_step == agent.counters.steps:
        return Record(steps, best.last_return, best.last_error, best.last_episodes)
    return Record(steps)


def logged_record(agent: Agent, last: bool) -> Record:
    """Describes any weights of an offline run, which plays no steps and has no return of its own."""
    return Record(agent.warm_start.inherited.steps)
