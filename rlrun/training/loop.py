"""The algorithm: collect, store, learn, and now and then evaluate and save."""

from time import perf_counter

from rlrun.config.schema import value_at
from rlrun.errors import RunError
from rlrun.training.chores import Chores
from rlrun.training.limits import Limits
from rlrun.training.live_parts import LiveParts
from rlrun.training.parts import Parts


def run_loop(parts: LiveParts, limits: Limits, chores: Chores) -> str:
    """Returns the name of what stopped it."""
    cadence, episodes, learner, spent = parts.cadence, parts.episodes, parts.learner, chores.clock.spent
    lr, beta = parts.config.algorithm.lr, parts.config.replay.beta
    while not (stopped := limits.reached(started := perf_counter())):
        before = episodes.steps
        ticks = cadence.ticks_until_update(before, min(limits.safe_until(), chores.due_at_step))
        try:
            env_seconds = parts.actor.collect(ticks, episodes.ticks, before)
            collected = perf_counter()
            parts.shaping.apply(ticks)
            episodes.record(ticks)
        except RunError:
            if episodes.steps == before:  # nothing of the failed chunk was kept, so the run so far is whole
                chores.save()
            raise
        parts.replay.add(ticks)
        parts.actor.sights.carry_over(ticks)
        stored = perf_counter()

        if updates := cadence.updates_due(before, episodes.steps):
            if not learner.updates:
                parts.before_first_update()
            learner.learn(updates, value_at(lr, episodes.steps), value_at(beta, episodes.steps))
        now = perf_counter()

        spent["env"] += env_seconds
        spent["act"] += collected - started - env_seconds
        spent["store"] += stored - collected
        spent["learn"] += now - stored
        if episodes.steps >= chores.due_at_step or now >= chores.due_at_time:
            chores.do_those_due()
    return stopped


def run_offline_loop(parts: Parts, limits: Limits, chores: Chores) -> str:
    """The replay is full from the start, so a step is an update."""
    tally, learner, lr, beta = parts.episodes, parts.learner, parts.config.algorithm.lr, parts.config.replay.beta
    while not (stopped := limits.reached(started := perf_counter())):
        learner.learn(1, value_at(lr, tally.steps), value_at(beta, tally.steps))
        tally.steps, now = learner.updates, perf_counter()
        chores.clock.spent["learn"] += now - started
        if tally.steps >= chores.due_at_step or now >= chores.due_at_time:
            chores.do_those_due()
    return stopped
