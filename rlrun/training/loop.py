"""The algorithm: collect, learn, hooks."""

from rlrun.training.agent import Agent
from rlrun.training.compiled_loop import CompiledLoop
from rlrun.training.hooks.runner import Hooks
from rlrun.training.limits import Limits


def run_loop(agent: Agent, limits: Limits, hooks: Hooks, compiled: CompiledLoop | None = None) -> str:
    """Trains until a limit or a signal stops it, and gives that cause."""
    source, schedule = agent.source, agent.schedule
    hooks.run_overdue()
    while agent.is_pretraining and not limits.reached():
        agent.pretrain()
        hooks.run_due()
    while not (stopped := limits.reached()):
        if compiled:  # It runs many cycles in one call, and leaves the last one's learning.
            compiled.run(min(limits.safe_until(), hooks.next_step), hooks.next_time)
        else:
            source.collect(schedule.rollout_length(limits.safe_until(), hooks.next_step))
        agent.learn(schedule.updates_due())
        hooks.run_due()
    return stopped
