"""The algorithm: collect, learn, hooks."""

from rlrun.training.agent import Agent
from rlrun.training.hooks.runner import Hooks
from rlrun.training.limits import Limits


def run_loop(agent: Agent, limits: Limits, hooks: Hooks) -> str:
    """Trains until a limit or a signal stops it, and gives that cause."""
    source, schedule = agent.source, agent.schedule
    hooks.run_overdue()
    while agent.is_pretraining and not limits.reached():
        agent.pretrain()
        hooks.run_due()
    while not (stopped := limits.reached()):
        source.collect(schedule.rollout_length(limits.safe_until(), hooks.next_step))
        agent.learn(schedule.updates_due())
        hooks.run_due()
    return stopped
