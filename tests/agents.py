"""Ways to build a real agent and drive the real loop."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from rlrun.config.schema import TrainConfig
from rlrun.config.settings import Settings
from rlrun.records import ActionRequest
from rlrun.training import builder
from rlrun.training.clock import Clock
from rlrun.training.hooks.base import Hook, RunContext, Timer
from rlrun.training.hooks.runner import Hooks
from rlrun.training.limits import Limits
from rlrun.training.loop import run_loop
from rlrun.training.schedule import UpdateSchedule
from tests.support import CARTPOLE, small_config


def agent_of(config):
    agent = builder.build_agent(Settings(config), ExitStack(), print)
    agent.begin()
    return agent


def small_agent(env=CARTPOLE, **overrides):
    return agent_of(small_config(env, **overrides))


class TimeStepLimit(Limits):
    def __init__(self, counters, time_steps):
        super().__init__(TrainConfig(steps=None), counters)
        self.counters, self.last = counters, counters.time_steps + time_steps

    def reached(self):
        return "steps" if self.counters.time_steps >= self.last else None


class EveryStep(Hook):
    """Ends each rollout after one time step, so that a test finds that step in the rollout's row 0."""

    def __init__(self):
        self.timer = Timer(1)


class NoUpdates(UpdateSchedule):
    def updates_due(self):
        return 0


def advance(agent, time_steps=1, actions=None, learns=False):
    """Runs the real loop, by default without updates. With `actions`, it takes one time step for each of them."""
    actor, script = agent.source.actor, iter([] if actions is None else actions)
    usual = actor.exploration, actor.select_actions
    if actions is not None:
        time_steps, actor.exploration = len(actions), replace(actor.exploration, epsilon=0.0)
        actor.select_actions = lambda request: np.copyto(request.action, next(script))
    driven = agent if learns else replace(agent, schedule=NoUpdates(agent.config, agent.counters))
    limits = TimeStepLimit(agent.counters, time_steps)
    context = RunContext(driven, limits, Clock(agent.seconds), print)
    hooks = Hooks(context, {"every step": EveryStep()})
    hooks.start(None, None)
    run_loop(driven, limits, hooks)
    context.wait_for_learner()
    actor.exploration, actor.select_actions = usual
    return agent


def greedy_actions(make_selector, agent):
    """Gives what a selector chooses for the agent's current inputs, with -1 for lane 3 if there is one."""
    rollout = agent.source.envs.rollout
    action, legal = np.full_like(rollout.action[0], -1), None if rollout.legal is None else rollout.legal[0]
    is_greedy = np.ones(action.shape, bool)
    is_greedy[3:4] = False
    request = ActionRequest(agent.source.actor.inputs[0], legal, None, is_greedy, action)
    make_selector(request)(request)
    return action.ravel().tolist()


def stored(agent):
    """The slots that start a transition, and the slots that follow them."""
    slots = np.flatnonzero(agent.source.replay.ring.starts)
    return slots, (slots + agent.source.replay.lanes) % len(agent.source.replay.ring.starts)
