"""Finds an environment's `compute_reward` for hindsight replay, and tries it on some random steps."""

from contextlib import ExitStack
from functools import partial

import numpy as np

from rlrun.envs.making.make import find_method
from rlrun.envs.probes.random_play import random_steps
from rlrun.envs.registry import Host, open_vector_env
from rlrun.envs.task import Task
from rlrun.errors import ConfigError, UserCodeError
from rlrun.spaces.goals import ACHIEVED, DESIRED, Goals, has_goals

_WATCHED_STEPS = 20


def open_goals(task: Task, seed: int, closers: ExitStack) -> Goals:
    """With workers, this process builds one more copy, which only judges goals."""
    if not (task.computes_rewards and has_goals(task.spec.observation)):
        needs = f"`{ACHIEVED}` and `{DESIRED}` of one space, neither a set nor scaled down, and `compute_reward`"
        raise ConfigError("algorithm.hindsight", f"cannot apply to {task.config.name}; it needs a Dict with {needs}")
    copies = task.copies
    if task.config.workers:
        copies = Host(task.config, seed).copies
        closers.callback(copies.close)
    return Goals(task.spec.observation, task.config.name, partial(find_method, copies.first.env))


def obstacle_to_hindsight(task: Task, seed: int) -> str | None:
    """For `hindsight: auto`: says why `compute_reward` cannot stand for the environment's own rewards, if it cannot."""
    envs = open_vector_env(task.first_lane(), 1, 0, "goals")
    with task.copies.probing(), ExitStack() as closers:
        goals = open_goals(task, seed, closers)
        envs.restart({0: 0})
        steps = [
            (rollout.next_obs()[0, 0, 0, goals.achieved], rollout.obs[0, 0, 0, goals.desired], rollout.reward.item())
            for rollout in random_steps(envs, _WATCHED_STEPS)
        ]
        achieved, desired, paid = map(np.array, zip(*steps, strict=True))
        try:
            computed = goals.rewards(achieved, desired)
        except UserCodeError as error:
            return f"{error}, given two goals and an empty info"
    if np.isclose(computed, paid, rtol=1e-3, atol=0).mean() > 0.5:
        return None
    return "its steps pay other rewards than compute_reward gives; if they only add to those, set algorithm.hindsight"
