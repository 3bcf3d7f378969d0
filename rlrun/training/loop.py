"""The algorithm: act, add, learn, hooks."""

from rlrun.training.env_source import EnvSource
from rlrun.training.hooks.base import Hooks, RunView


def run_loop(view: RunView, hooks: Hooks) -> str:
    """Runs until a limit or a signal stops it, and gives that cause."""
    agent, source, schedule, limits = view.agent, view.agent.source, view.agent.schedule, view.limits
    learn, wait_for_learner = view.clock.timed("learn", agent.learn), view.clock.timed("learn", agent.wait_for_learner)
    follows_time = agent.follows_time
    if isinstance(source, EnvSource):
        source.actor.seconds = view.clock.spent
        act, add = source.actor.collect, view.clock.timed("store", source.add)

    if hooks.were_interrupted:
        hooks.run_due()
    while agent.is_pretraining and not limits.reached():
        view.clock.timed("learn", agent.pretrain)()
        hooks.run_due()
    while not (stopped := limits.reached()):
        if isinstance(source, EnvSource):  # a data set is a replay that is full already
            rollout = act(schedule.rollout_length(limits.safe_until(), hooks.next_step))
            if agent.background:
                wait_for_learner()
            add(rollout)
        learn(schedule.updates_due())
        if follows_time:
            agent.counters.seconds = view.clock.seconds
        hooks.run_due()
    wait_for_learner()
    return stopped
