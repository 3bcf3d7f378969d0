"""Finds out from random play whether a team's agents play with or against each other."""

from contextlib import suppress

import numpy as np

from rlrun.config.facts import TeamPlay
from rlrun.envs.probes.random_play import random_steps
from rlrun.envs.registry import open_vector_env
from rlrun.envs.task import Task
from rlrun.errors import ConfigError, RunError
from rlrun.records import Array

MOST_STEPS = 2000
_LOOK_EVERY = 200
_FEW_CHANGES = 5  # Opponents need this many steps in which one's reward rose as the other's fell.
_SHARED_CHANGES = 30  # After this many changes of a reward that all agents share, they are one side.
_STEP_CORRELATION, _EPISODE_CORRELATION = -0.5, -0.25
_ALIKE_CORRELATION = 0.7
_FEW_EPISODES = 5


def refuse_opposing_sides(task: Task, mixer: str) -> None:
    """With `env.sides`, it looks among the agents of each side that learns."""
    for team in task.of_each_side() if mixer != "none" else ():
        if pair := opposing_agents(team):
            problem = f"{pair[0]} gains where {pair[1]} loses, and under {mixer} each would learn to raise their sum"
            remedy = "put them on different sides with env.sides, or set `network.mixer: none`"
            raise ConfigError("network.mixer", f"{problem}; {remedy}, so that each plays for itself")


def opposing_agents(task: Task) -> tuple[str, str] | None:
    """Name two agents of which one gains as the other loses, in single steps and over whole episodes.

    The seed is fixed, so all runs agree. This plays in lane 0's copy, so it must come before its episode begins.
    """
    if task.spec.agents < 2:
        return None
    steps = []
    with task.copies.probing(), suppress(RunError):  # Training reports a fault of the environment.
        envs = open_vector_env(task.first_lane(), 1, 0, "sides")
        envs.stage = 0
        envs.restart({0: 0})
        for rollout in random_steps(envs, MOST_STEPS):
            steps.append((rollout.reward[0, 0].copy(), np.array(rollout.alive)[0, 0], rollout.episode_end.item()))
            if len(steps) % _LOOK_EVERY:
                continue
            rewards, acted, ends = map(np.array, zip(*steps, strict=True))
            if pair := _opposing_pair(rewards, acted, ends):
                return task.spec.members[pair[0]].name, task.spec.members[pair[1]].name
            if (rewards == rewards[:, :1]).all() and np.count_nonzero(np.diff(rewards[:, 0])) >= _SHARED_CHANGES:
                break
    return None


def team_play(task: Task, steps: int) -> TeamPlay:
    """Watches a twentieth of the run's `steps` at most. The seed is fixed, so all runs agree."""
    paid: list[Array] = []
    lengths: list[int] = []
    ends = 0
    with task.copies.probing(), suppress(RunError):  # Training reports a fault of the environment.
        envs = open_vector_env(task.first_lane(), 1, 0, "team")
        envs.stage = 0
        envs.restart({0: 0})
        for rollout in random_steps(envs, min(MOST_STEPS // 2, steps // 20)):
            if rollout.alive is not None and rollout.alive[0, 0].all() and rollout.reward.any():
                paid.append(rollout.reward[0, 0].copy())
            if rollout.episode_end.item():
                ends += 1
                lengths += [rollout.episode_step.item()] * (not rollout.terminal[0, 0].all())
            if ends >= _FEW_EPISODES and len(paid) >= _SHARED_CHANGES:
                break
    shares_reward = task.config.team_reward == "mean" or (bool(paid) and _are_paid_alike(np.array(paid)))
    return TeamPlay(shares_reward, max(lengths) if 2 * len(lengths) > ends else None)


def _are_paid_alike(rewards: Array) -> bool:
    """Whether each agent's reward, `[steps, agents]`, is that of the first, or closely follows it over many steps."""
    pairs = (rewards[:, [0, agent]] for agent in range(1, rewards.shape[1]))
    is_long = len(rewards) >= _SHARED_CHANGES
    return all(np.array_equal(*pair.T) or (is_long and _correlation(pair) > _ALIKE_CORRELATION) for pair in pairs)


def _opposing_pair(rewards: Array, acted: Array, ends: Array) -> tuple[int, int] | None:
    """Finds two agents whose rewards are anticorrelated. `rewards` and `acted` are `[steps, agents]`.

    Their returns must be anticorrelated too, since agents of one side may be paid in turn.
    """
    returns = np.diff(np.cumsum(rewards, axis=0)[ends], axis=0, prepend=0)
    for first, second in zip(*np.triu_indices(rewards.shape[1], 1), strict=True):
        both = rewards[acted[:, first] & acted[:, second]][:, [first, second]]
        is_often = np.count_nonzero(np.diff(both, axis=0).prod(axis=1) < 0) >= _FEW_CHANGES
        if not (is_often and _correlation(both) < _STEP_CORRELATION):
            continue
        if len(returns) < 5:
            are_opposed = bool(np.count_nonzero(both.prod(axis=1) < 0) >= _FEW_CHANGES)
        else:
            are_opposed = _correlation(returns[:, [first, second]]) < _EPISODE_CORRELATION
        if are_opposed:
            return int(first), int(second)
    return None


def _correlation(columns: Array) -> float:
    """Gives 0 if one of the two columns is constant."""
    is_constant = np.ptp(columns, axis=0) <= 1e-9 * np.abs(columns).max(axis=0)
    return 0.0 if is_constant.any() else float(np.corrcoef(columns.T)[0, 1])
