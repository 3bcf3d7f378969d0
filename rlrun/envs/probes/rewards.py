"""Finds out by random play whether a task's rewards are rare."""

from collections import Counter

from rlrun.config.schema import DEFAULT_STEPS, Config
from rlrun.envs.probes.random_play import random_steps
from rlrun.envs.registry import open_vector_env
from rlrun.envs.task import Task

WATCHED_STEPS = 1000
MOST_EVENTS = 3  # in those steps
_MOST_COSTS = 4  # different ones
_USUAL_SHARE = 0.05


def has_rare_rewards(config: Config, task: Task) -> bool:
    """A cost that many steps have does not count as a reward. The seed is fixed, so all runs agree.

    It stops as soon as the rewards prove frequent, and takes at most a twentieth of the run's steps.
    """
    steps = min(WATCHED_STEPS, (config.train.steps or DEFAULT_STEPS) // 20)
    envs = open_vector_env(task.first_lane(), 1, 0, "rewards")
    costs: Counter[float] = Counter()
    last_costs: Counter[float] = Counter()
    gains = 0
    with task.copies.probing():
        envs.restart({0: 0})
        for rollout in random_steps(envs, steps):
            reward = float(rollout.reward[0, 0, 0])
            gains += reward > 0
            if reward < 0:
                (last_costs if rollout.terminal[0, 0, 0] else costs)[float(f"{reward:.4g}")] += 1
            if gains > MOST_EVENTS or len(costs) > _MOST_COSTS:
                return False
    penalties = sum(count for cost, count in (costs + last_costs).items() if costs[cost] < _USUAL_SHARE * steps)
    return steps >= 100 and gains + penalties <= MOST_EVENTS * steps / WATCHED_STEPS
