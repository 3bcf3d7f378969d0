"""Finds running statistics anywhere in an environment, by beginning the same episode in it again and again."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from rlrun.envs.probes.precision import precision_error
from rlrun.envs.probes.random_play import random_steps
from rlrun.envs.reading.statistics import statistics_error
from rlrun.envs.registry import open_vector_env
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv
from rlrun.errors import ConfigError, RunError
from rlrun.records import Array

_STEPS = 10
_OTHERS = (1, 2, 3)
# For each round: how often it plays the other episodes, and then episode 0. The counts vary, so that no cycle fits.
_ROUNDS = ((2, 4), (2, 9), (8, 3), (3, 3), (5, 7), (2, 3))
_SETTLING_REPEATS = 12


def require_sound(task: Task, section: str = "") -> None:
    """Refuse an environment that no new run may use. This plays in lane 0's copy, before its episode begins.

    `section` is "eval." for the environment of `eval.env`.
    """
    for refusal in refusals_of(task):
        raise ConfigError(section + refusal.key, refusal.problem)


def refusals_of(task: Task) -> tuple[ConfigError, ...]:
    config = task.config
    if task.refusals or task.is_stock or task.model or config.is_live or config.api == "atari":
        return task.refusals
    with task.copies.probing(), suppress(RunError):  # Training reports a fault of the environment.
        if error := precision_error(task):
            return (error,)
        if of := _statistics_in(task):
            return (statistics_error(config.name_key, f"a part of {config.name}", of),)
    return ()


def _statistics_in(task: Task) -> str | None:
    """Gives "observations" or "rewards" if they follow running statistics."""
    envs = open_vector_env(task.first_lane(), 1, 0, "drift")
    envs.stage = 0
    play = partial(_play, envs, steps=_STEPS * task.may_keep_statistics)
    *_, first, again = map(play, (*_OTHERS, 0, 0))
    of = next((of for of in first if not np.array_equal(first[of], again[of])), None)
    if of is None:
        return None

    def numbers(episode: int) -> Array:
        return play(episode)[of].ravel()

    with suppress(ValueError):  # The episode's length varies, so the environment ignores its seed.
        if (of == "rewards" and _settles(numbers)) or _moves_back_and_forth(numbers):
            return of
    return None


def _moves_back_and_forth(numbers: Callable[[int], Array]) -> bool:
    """Whether episode 0's numbers drift one way while it is repeated, and other episodes move them back.

    Running statistics do that. A clock or a curriculum never moves back, and an unseeded environment has no direction.
    """
    last = direction = None
    for between, repeats in _ROUNDS:
        for episode in _OTHERS * between:
            numbers(episode)
        seen = [numbers(0)]
        if direction is not None and (seen[0] - last) @ direction >= 0:
            return False
        for _ in range(repeats - 1):
            seen.append(numbers(0))
            if len(seen) > 2 and (seen[-1] - seen[-2]) @ (seen[-2] - seen[-3]) <= 0:
                return False
        last = seen[-1]
        direction = seen[-1] - seen[0]
    return True


def _settles(numbers: Callable[[int], Array]) -> bool:
    """Whether the changes between repeats of episode 0 die away. This finds statistics where all episodes pay alike."""
    before = numbers(0)
    changes = [np.inf]
    for _ in range(_SETTLING_REPEATS):
        now = numbers(0)
        changes.append(float(np.linalg.norm(now - before)))
        if not 0 < changes[-1] < changes[-2]:
            return False
        before = now
    return changes[-1] < 0.6 * changes[1] and changes[-1] / changes[-2] > 0.98 * changes[2] / changes[1]


def _play(envs: VectorEnv, episode: int, steps: int) -> dict[str, Array]:
    """Gives the numbers of an episode's first steps, under fixed random actions."""
    envs.restart({0: episode})
    rows = [envs.rollout.obs[0, 0].copy()]
    rewards = []
    for rollout in random_steps(envs, steps, seed=episode):
        rewards.append(rollout.reward[0, 0].copy())
        if rollout.episode_end.item():
            break
        rows.append(rollout.obs[1, 0].copy())
    seen = np.concatenate(rows)
    spec = envs.task.spec.observation
    parts = (
        [seen[:, span].copy().view(part.stored_as) for part, span in spec.spans()] if spec.kind == "frames" else [seen]
    )
    return {"observations": np.hstack(parts, dtype=np.float64), "rewards": np.array(rewards)}
