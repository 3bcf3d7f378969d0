"""The algorithm: act, add, learn, hooks."""

from rlrun.training.env_source import EnvSource
from rlrun.training.hooks.base import Hooks, RunView


def run_loop(view: RunView, hooks: Hooks) -> str:
    """Runs until a limit or a signal stops it, and gives that cause."""
    source, schedule, limits = view.agent.source, view.agent.schedule, view.limits
    learn = view.clock.timed("learn", view.agent.learn)
    if isinstance(source, EnvSource):
        source.actor.seconds = view.clock.spent
        act, add = source.actor.collect, view.clock.timed("store", source.add)

    if hooks.were_interrupted:
        hooks.run_due()
    while not (stopped := limits.reached()):
        if isinstance(source, EnvSource):  # a data set is a replay that is full already
            rollout = act(schedule.rollout_length(until=min(limits.safe_until(), hooks.next_step)))
            add(rollout)
        learn(schedule.updates_due())
        hooks.run_due()
    return stopped
