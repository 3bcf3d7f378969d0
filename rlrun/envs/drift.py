"""Finds running statistics anywhere in an environment, by beginning the same episode in it again and again."""

from contextlib import suppress

import numpy as np

from rlrun.envs.random_play import advance, choose_at_random
from rlrun.envs.registry import open_vector_env
from rlrun.envs.statistics import statistics_error
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv
from rlrun.errors import ConfigError, RunError
from rlrun.records import Array

_STEPS, _OTHER_EPISODES, _REPEATS = 10, 3, (7, 8)


def require_sound(task: Task, section: str = "") -> None:
    """Refuse an environment that no new run may use. This plays in lane 0's copy, before its episode begins.

    `section` is "eval." for the environment of `eval.env`.
    """
    for refusal in refusals_of(task):
        raise ConfigError(section + refusal.key, refusal.problem)


def refusals_of(task: Task) -> tuple[ConfigError, ...]:
    config = task.config
    if task.refusals or task.is_stock or task.model or config.command or config.api == "atari":
        return task.refusals
    with task.copies.probing(), suppress(RunError):  # Training reports a fault of the environment.
        if of := _settling_numbers(task):
            return (statistics_error(config.name_key, f"a part of {config.name}", of),)
    return ()


def _settling_numbers(task: Task) -> str | None:
    """Statistics settle while one episode is repeated, and other episodes move them back.

    A clock keeps its pace, a curriculum never moves back, and the numbers of an unseeded environment never settle.
    Other episodes may have the same rewards, so for those it is enough that they settle.
    """
    envs = open_vector_env(task.first_lane(), 1, 0, "drift")
    envs.stage = 0
    steps, last_change = _STEPS * task.may_keep_statistics, 0.0
    for repeats in _REPEATS:
        for episode in range(_OTHER_EPISODES if last_change or steps else 1):
            _play(envs, 1 + episode, steps)
        before, changes = _play(envs, 0, steps), list[float]()
        for _ in range(repeats):
            now = _play(envs, 0, steps)
            if now["rewards"].shape != before["rewards"].shape:
                return None
            of = "rewards" if np.array_equal(now["observations"], before["observations"]) else "observations"
            changes.append(float(np.linalg.norm(now[of] - before[of])))
            if not 0 < changes[-1] < (0.9999 * changes[-2] if changes[1:] else np.inf):
                return None
            before = now
        has_moved_back, last_change = changes[0] > last_change, changes[-1]
    return of if has_moved_back or of == "rewards" else None


def _play(envs: VectorEnv, episode: int, steps: int) -> dict[str, Array]:
    """Gives the numbers of an episode's first steps, under fixed random actions."""
    rollout, random = envs.rollout, np.random.default_rng(episode)
    envs.restart({0: episode})
    rows, rewards = [rollout.obs[0, 0].copy()], []
    for _ in range(steps):
        choose_at_random(envs, random)
        envs.step(0)
        rewards.append(rollout.reward[0, 0].copy())
        if rollout.episode_end.item():
            break
        advance(envs)
        rows.append(rollout.obs[0, 0].copy())
    seen, spec = np.concatenate(rows), envs.task.spec.observation
    parts = (
        [seen[:, span].copy().view(part.stored_as) for part, span in spec.spans()] if spec.kind == "frames" else [seen]
    )
    return {"observations": np.hstack(parts, dtype=np.float64), "rewards": np.array(rewards)}
